// Each finding, with a planted mistake and its correct twin.

#include "check/suppressions.h"
#include "puppet/puppet.h"

namespace tailrace::test {
namespace {

using testing::EndsWith;

void expect_clean(const std::string& script, const std::string& options = "") {
  const Show show("--check " + options, script);
  EXPECT_EQ(show.status, 0) << script << '\n' << show;
  EXPECT_THAT(show.records("finding"), ElementsAre()) << script;
}

/// Returns the first finding, which must be of this kind.
Json expect_finding(const std::string& script, const std::string& kind, int status,
                    const std::string& options = "") {
  const Show show("--check " + options, script);
  EXPECT_EQ(show.status, status) << script << '\n' << show;
  EXPECT_THAT(show.err, HasSubstr((status == 66 ? "error " : "warning ") + kind + ": "));
  const std::vector<Json> findings = show.records("finding");
  Json first =
      findings.empty() ? Json{{"kind", ""}, {"site", ""}, {"related_site", ""}} : findings[0];
  EXPECT_EQ(first["kind"], kind) << script;
  return first;
}

void expect_lines(const Json& finding, const std::string& site, const std::string& related) {
  EXPECT_THAT(finding["site"].get<std::string>(), EndsWith(puppet_line(site)));
  EXPECT_THAT(finding["related_site"].get<std::string>(), EndsWith(puppet_line(related)));
}

TEST(Check, DeregistrationUnderARequest) {
  expect_lines(expect_finding("recv dereg", "dereg-in-use", 66), "dereg", "recv");
  expect_finding("extended send dereg", "dereg-in-use", 66, "--no-guard");
  expect_clean("recv err wait dereg");
  expect_clean("extended unsignaled write wait dereg");
}

TEST(Check, UnmappingUnderARequest) {
  expect_lines(expect_finding("send munmap destroy-qp", "unmap-in-use", 66), "munmap", "send");
  expect_clean("write wait munmap");
}

TEST(Check, ReleaseUnderARequestThatMayBeOverOnlyWarns) {
  expect_finding("recv err dereg wait", "early-release", 0);
  expect_finding("unsignaled dereg", "early-release", 0);
}

TEST(Check, ADestroyedObject) {
  expect_lines(expect_finding("dereg recv", "use-after-destroy", 66), "recv", "dereg");
  expect_finding("destroy-qp err", "use-after-destroy", 66);
  expect_clean("err destroy-qp destroy-cq dereg");
}

/// A sanitizer keeps freed memory to itself, and reports these first.
TEST(CheckUnsanitized, ADestroyedObjectInAnInlineVerb) {
  expect_lines(expect_finding("destroy-qp recv", "use-after-destroy", 66), "recv", "destroy-qp");
  expect_finding("extended destroy-qp write", "use-after-destroy", 66);
  expect_finding("destroy-qp destroy-cq glance", "use-after-destroy", 66);
  expect_finding("extended destroy-qp destroy-cq glance", "use-after-destroy", 66);
}

TEST(Check, ADestroyThatWouldBlock) {
  const std::string woken = "arm write event wait ";
  expect_lines(expect_finding(woken + "destroy-qp destroy-cq", "unacked-events", 66), "destroy-cq",
               "event");
  expect_finding(woken + "ack*2", "unacked-events", 66, "--no-guard");
  expect_finding("write async-unacked wait", "unacked-events", 66, "--fault post:qp-error");
  expect_clean(woken + "ack");
  expect_clean(woken + "destroy-cq ack");  // It fails at once, being in use.
  expect_clean(woken + "ack-soon");
}

TEST(Check, ARealOverrunAndNoInjectedOne) {
  expect_finding("small-cq write*8 async", "cq-overrun", 66);
  expect_clean("small-cq write,wait*8");
  EXPECT_EQ(Show("--check --fault post:cq-overrun", "write async wait").status, 0);
}

TEST(Check, ASendQueueFullOfUnsignaledRequests) {
  expect_lines(expect_finding("unsignaled*9", "unsignaled-full", 66), "send", "send");
  expect_finding("unsignaled*8", "abandoned-requests", 0);
  expect_clean("unsignaled*7 write wait unsignaled*7 write wait");
}

TEST(Check, AbandonedRequests) {
  expect_lines(expect_finding("recv destroy-qp", "abandoned-requests", 0), "destroy-qp", "recv");
  expect_finding("recv reset", "abandoned-requests", 0);
  expect_clean("recv send err wait*2 reset");
}

TEST(Check, SurvivesAFork) {
  for (const char* options : {"", "--no-guard"}) expect_clean("recv fork err wait", options);
}

TEST(Check, Leaks) {
  expect_finding("exit", "leak", 0);
  expect_clean("");
}

TEST(Check, CodeThatNeededTheGuard) {
  expect_finding("recv err wait", "needed-guard", 0, "--nic mana");
  expect_clean("recv err wait", "--nic erdma");
}

TEST(Check, TheCommandsOwnFailureComesFirst) {
  EXPECT_EQ(Show("--check", "recv dereg nonsense").status, 2);
}

TEST(Check, SuppressesByFunctionFileOrModule) {
  const TempDir directory;
  const auto status_with = [&](const std::string& text) {
    write_file(directory / "list", text);
    return Show("--check --suppress " + directory / "list", "recv dereg").status;
  };
  EXPECT_EQ(status_with("\xef\xbb\xbf# known\r\n\r\n dereg-in-use : post_rec* # why\r\n"), 0);
  EXPECT_EQ(status_with("*:" + puppet_line("dereg")), 0);
  EXPECT_EQ(status_with("# old line ends\rdereg-in-use:puppet\r"), 0);
  EXPECT_EQ(status_with("leak:*\ndereg-in-use:elsewhere"), 66);
  EXPECT_EQ(status_with("dereg:*"), 125);
  EXPECT_EQ(Show("--check --suppress /no/such/file", "").status, 125);
}

TEST(Check, NamesTheLineOfABadSuppression) {
  EXPECT_THAT(check::Suppressions::parse("leak:*\nleek:main").error(),
              HasSubstr("line 2: unknown kind \"leek\"; choose from"));
  EXPECT_THAT(check::Suppressions::parse("leak").error(),
              HasSubstr("line 1: expected KIND:PATTERN"));
}

}  // namespace
}  // namespace tailrace::test
