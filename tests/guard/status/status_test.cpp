#include <csignal>

#include "support/puppet/puppet.h"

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

TEST(Status, ShowsPeersAndCompletionsThatNobodyPolls) {
  const Fabric fabric;
  for (const char* nic : {"ideal", "mana"}) {
    const Process stuck(fabric.command(puppet("write recv*2 err hang"), nic));
    ASSERT_TRUE(stuck.wait_for_output("hanging"));
    const std::string pid = std::to_string(stuck.pid());
    EXPECT_TRUE(eventually([&] {
      return run(tailrace({"status", "--pid", pid}))
                 .out.find("3 completions unpolled while the program sleeps") != std::string::npos;
    })) << nic;
    Json process = status_of(stuck.pid());
    EXPECT_EQ(process["qps"][0]["peer"], (Json{{"address", "LID 1"},
                                               {"qp_num", process["qps"][1]["qp_num"]},
                                               {"pid", stuck.pid()}}));
    EXPECT_EQ(process["command"][1], "write");
    EXPECT_THAT(run(tailrace({"status", "--pid", pid})).out, HasSubstr("1 idle QP,"));
  }
}

TEST(Status, AProcessThatOnlyReadsAnothersRecordsIsNotShown) {
  const Fabric fabric;
  const Process stuck(fabric.command(puppet("send hang")));
  ASSERT_TRUE(stuck.wait_for_output("hanging"));
  // A second `tailrace status` has the file open in the same way, though only for a moment.
  const Process reader({"sh", "-c",
                        "exec <$(find /proc/$0/fd -lname '/memfd:tailrace-board*') && "
                        "echo reading && exec sleep 1000",
                        std::to_string(stuck.pid())});
  ASSERT_TRUE(reader.wait_for_output("reading"));
  EXPECT_EQ(status_of(reader.pid()), Json{});
  EXPECT_EQ(status_of(stuck.pid())["qps"][0]["peer"]["pid"], stuck.pid());
}

TEST(Status, SelectsWhatIsStuck) {
  const Fabric fabric;
  const Process stuck(fabric.command(puppet("send hang")));
  const Process idle(fabric.command(puppet("recv hang")));
  const Process busy(fabric.command(puppet("recv write,nap,wait*5000")));
  ASSERT_TRUE(busy.wait_for_output("success"));
  ASSERT_TRUE(stuck.wait_for_output("hanging") && idle.wait_for_output("hanging"));
  const auto selected = [](const Process& process, const char* seconds) {
    return Json::parse(run(tailrace({"status", "--json", "--pid", std::to_string(process.pid()),
                                     "--stuck", seconds}))
                           .out)["processes"]
        .size();
  };
  EXPECT_EQ(selected(stuck, "0"), 1U);
  EXPECT_EQ(selected(stuck, "1000"), 0U);
  EXPECT_EQ(selected(idle, "0"), 0U);
  EXPECT_TRUE(eventually([&] { return selected(stuck, "3") == 1; }));
  EXPECT_EQ(selected(busy, "3"), 0U);
  EXPECT_TRUE(busy.running());
}

TEST(Status, ShowsAnUnguardedProgramThatIsTraced) {
  const TempDir directory;
  expect_stuck_puppet({"--no-guard", "--trace", directory / "trace"});
}

}  // namespace
}  // namespace tailrace::test
