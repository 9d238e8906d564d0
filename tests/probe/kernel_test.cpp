// The kernel's own devices, in one boot each.

#include <gmock/gmock.h>

#include "probe/results.h"

namespace tailrace::test {
namespace {

class Kernel : public testing::TestWithParam<std::string> {};

std::string as_line(const Words& words) {
  std::string line;
  for (const std::string& word : words) line += " '" + word + "'";
  return line;
}

size_t count_skipped(const Results& results) {
  return std::count_if(results.begin(), results.end(),
                       [](const auto& entry) { return entry.second.outcome == "skip"; });
}

TEST_P(Kernel, FailsBareAsItsEmulationDoesAndPassesGuarded) {
  const TempDir directory;
  const std::string patient = as_line(worker(true));
  // rxe leaves a QP's one flush to ksoftirqd. If a case ran on ahead of that thread, its late posts
  // would be flushed too, and the defect would not show. At idle priority the case gives way.
  const std::string hasty =
      as_line(Words{"chrt", "--idle", "0"} + worker(false) + Words{"-w", "2000", "-j", "8"});
  const std::string guarded = as_line(tailrace({"run", "--nic", "host"}));
  const Outcome outcome = run_in_vm(
      GetParam(),
      "{" + patient + as_line(cases_expected(GetParam(), true)) + ";" + hasty +
          as_line(cases_expected(GetParam(), false)) + "; } >bare\n" + guarded + " --" + patient +
          " >guarded\n" + guarded + " --fault post_recv:dead-device:when=9 --" + patient +
          " any-cause/dead-device >dead\n" + as_line(tailrace({"probe", "--case", "srq/modify"})),
      directory);
  ASSERT_TRUE(outcome.ok()) << outcome;
  EXPECT_THAT(outcome.out, testing::HasSubstr("needs the guard, and passes under it"));

  // siw lacks the extended API, and all that needs InfiniBand's transports.
  const bool may_skip = GetParam() == "siw";
  const Results bare = parse_results(read_file(directory / "bare"));
  const Results with_guard = parse_results(read_file(directory / "guarded"));
  expect_defects(GetParam(), bare, may_skip);
  expect_all_pass(with_guard, may_skip);
  EXPECT_EQ(count_skipped(with_guard), count_skipped(bare));
  EXPECT_LT(count_skipped(with_guard), with_guard.size() / 2);
  EXPECT_THAT(read_file(directory / "dead"), testing::HasSubstr("\tpass\t"));
}

INSTANTIATE_TEST_SUITE_P(Contract, Kernel, testing::Values("rxe", "siw"),
                         [](const auto& device) { return device.param; });

}  // namespace
}  // namespace tailrace::test
