#include <csignal>

#include "puppet/puppet.h"

namespace tailrace::test {
namespace {

Json status_of(pid_t pid) {
  const Json all = Json::parse(run(tailrace({"status", "--json"})).out);
  for (const Json& process : all["processes"]) {
    if (process["pid"] == pid) return process;
  }
  return {};
}

void expect_stuck_puppet(const Words& options) {
  const Fabric fabric;
  Process stuck(fabric.command(puppet("write wait recv*2 send arm hang"), "ideal", options));
  ASSERT_TRUE(stuck.wait_for_output("hanging"));
  stuck.signal(SIGSTOP);
  ASSERT_TRUE(eventually([&] { return status_of(stuck.pid())["stopped"] == true; }));

  Json process = status_of(stuck.pid());
  Json& qp = process["qps"][0];
  EXPECT_EQ(qp["state"], "RTS");
  EXPECT_EQ(qp["receives"].size(), 2U);
  ASSERT_EQ(qp["sends"].size(), 1U);
  EXPECT_EQ(qp["sends"][0]["wr_id"], "0x4");
  EXPECT_EQ(qp["sends"][0]["opcode"], "SEND");
  EXPECT_EQ(process["cqs"][0]["arming"], "armed");
  EXPECT_TRUE(eventually([&] {
    return status_of(stuck.pid())["qps"][0]["sends"][0]["age_ms"] > qp["sends"][0]["age_ms"];
  }));
  EXPECT_THAT(run(tailrace({"status"})).out,
              HasSubstr("puppet[" + std::to_string(stuck.pid()) + "], stopped\n  QP "));
}

TEST(Status, ShowsAStoppedProgramsRequests) { expect_stuck_puppet({}); }

TEST(Status, ShowsAnUnguardedProgramThatIsTraced) {
  const TempDir directory;
  expect_stuck_puppet({"--no-guard", "--trace", directory / "trace"});
}

}  // namespace
}  // namespace tailrace::test
