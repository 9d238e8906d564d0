// Debian's RDMA programs, unmodified, with server and client launched separately.

#include <gmock/gmock.h>

#include <filesystem>
#include <iterator>
#include <regex>
#include <sstream>

#include "cm/device/abi.h"
#include "cm/device/ports.h"
#include "programs/stock.h"
#include "support/ports.h"
#include "support/product.h"
#include "wire/roster.h"

namespace tailrace::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

Words words_of(std::string command, int port = 0) {
  if (const size_t at = command.find("PORT"); at != std::string::npos) {
    command.replace(at, 4, std::to_string(port));
  }
  std::istringstream stream(command);
  return {std::istream_iterator<std::string>(stream), {}};
}

const std::string kServer = own_loopback(2);
const std::string kClient = own_loopback(3);

/// RUN_LINK repeats the suite with server and client on two addresses. With RUN_WIRE they share no
/// fabric.
const char* link() { return getenv("RUN_LINK"); }
bool on_wire() { return getenv("RUN_WIRE") != nullptr; }

Words words_for(const StockPair& pair, bool client, int port) {
  std::string command = client ? pair.client : pair.server;
  if (link() == nullptr) return words_of(command, port);
  const std::string& host = client && pair.listens == Listens::kToMulticast ? kClient : kServer;
  command = std::regex_replace(command, std::regex("127.0.0.1"), host);
  // These would use LIDs.
  if (link() != std::string_view("ib")) {
    const std::string index = link() == std::string_view("roce") ? "3" : "0";
    command = std::regex_replace(command, std::regex("^(ibv_[a-z]+_pingpong)"), "$1 -g " + index);
  }
  return words_of(command, port);
}

/// RUN_NIC and RUN_OPTIONS repeat the suite on another imitation, or with options such as --check.
Words on_nic(const Fabric& fabric, const Words& command, const std::string& address = kServer) {
  const char* nic = getenv("RUN_NIC");
  const char* options = getenv("RUN_OPTIONS");
  const std::string known = fabric.path() + "/known-findings";
  if (!std::filesystem::exists(known))
    write_file(known, read_file(source_path("tests/programs/known_findings.txt")));
  return fabric.command(
      command, nic != nullptr ? nic : "ideal",
      Words{"--suppress", known} +
          (link() != nullptr ? Words{"--link", link(), "--address", address} : Words{}) +
          (on_wire() ? Words{"--wire"} : Words{}) + words_of(options != nullptr ? options : ""));
}

/// Looks in the fabric's port table, since a trial connection would use the server up.
bool listens_on_cm(const Fabric& fabric, uint16_t port) {
  if (!std::filesystem::exists(fabric.path() + "/cm2-ports")) return false;
  const cm::Address host =
      cm::Address::of(*IpAddress::parse(link() != nullptr ? kServer : "127.0.0.1"));
  const auto ports = cm::Ports::open(fabric.path(), std::vector(link() != nullptr ? 1 : 0, host));
  const auto listens = [&](uint16_t space, uint16_t number) {
    if (wire::Roster roster; on_wire() && roster.open(fabric.path(), host.ip()) == 0)
      return roster.find(space << 16 | number) != 0;
    return ports->other_listener(space, host.with_port(number)).has_value();
  };
  return listens(RDMA_PS_TCP, port) || listens(RDMA_PS_UDP, port);
}

bool wait_until_ready(const StockPair& pair, const Process& server, const Fabric& fabric,
                      int port) {
  if (pair.listens == Listens::kOnTcp) return wait_until_listening(port);
  if (pair.listens == Listens::kToMulticast) return server.wait_for_output("joined dgid");
  return eventually([&] { return !server.running() || listens_on_cm(fabric, port); });
}

class Stock : public testing::TestWithParam<StockPair> {};

void run_pair(const StockPair& pair, Outcome& client, Outcome& served) {
  const Fabric fabric;
  const int port = pair.fixed_port != 0 ? pair.fixed_port : free_port();
  Process server(on_nic(fabric, words_for(pair, false, port)));
  ASSERT_TRUE(wait_until_ready(pair, server, fabric, port)) << server.wait();
  const Fabric apart;
  client = run(on_nic(on_wire() ? apart : fabric, words_for(pair, true, port), kClient));
  served = pair.server_stays ? Outcome{.status = 0} : server.wait();
}

TEST_P(Stock, Finishes) {
  const StockPair& pair = GetParam();
  Outcome client, served;
  run_pair(pair, client, served);
  if (pair.name.starts_with("rping") && (client.timed_out || served.timed_out))
    run_pair(pair, client, served);  // It may have lost its own race.
  EXPECT_TRUE(client.ok_but_for_rpings_race()) << client;
  EXPECT_THAT(client.out, ContainsRegex(pair.proof));
  EXPECT_TRUE(served.ok_but_for_rpings_race()) << served;
}

INSTANTIATE_TEST_SUITE_P(Programs, Stock, testing::ValuesIn(stock_pairs()),
                         [](const auto& test) { return test.param.name; });

TEST(Programs, DevinfoDescribesAnActivePort) {
  const Outcome outcome = run(on_nic(Fabric(), {"ibv_devinfo", "-v"}));
  EXPECT_TRUE(outcome.ok()) << outcome;
  EXPECT_THAT(outcome.out, testing::AllOf(HasSubstr("tailrace0"), HasSubstr("PORT_ACTIVE")));
}

void expect_allreduce(const std::string& transport) {
  const Fabric fabric;
  const TempDir home;
  const Words mpirun =
      words_of("mpirun --oversubscribe -np 4 --mca mpi_yield_when_idle 1 " + transport);
  Words rank{built_program("mpi_allreduce")};
  if (link() != nullptr) {
    const std::string own_fabric = on_wire() ? "TAILRACE_FABRIC=$TAILRACE_FABRIC/$1 " : "";
    rank = Words{"sh", "-c",
                 "shift $OMPI_COMM_WORLD_RANK; " + own_fabric + "TAILRACE_ADDRESS=$1 exec $0"} +
           rank;
    for (int host = 4; host < 8; ++host) rank.push_back(own_loopback(host));
  }
  const Outcome outcome = run(on_nic(fabric, mpirun + rank),
                              {.environment = {"HOME=" + home.path(), "TMPDIR=" + home.path()}});
  EXPECT_TRUE(outcome.ok()) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("4 ranks, 0 wrong sums"));
}

TEST(Programs, OpenMpiReducesOverUcx) {
  expect_allreduce(
      "--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any "
      "-x UCX_TLS=rc_v,ud_v");
}

TEST(Programs, OpenMpiReducesOverOpenib) {
  expect_allreduce("--mca pml ob1 --mca btl openib,self --mca btl_openib_allow_ib 1");
}

}  // namespace

void PrintTo(const StockPair& pair, std::ostream* stream) { *stream << pair.client; }

}  // namespace tailrace::test
