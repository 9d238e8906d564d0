// What must not change by accident: the library's ABI, and which layer may use which.

#include <gmock/gmock.h>

#include <filesystem>
#include <map>
#include <set>

#include "support/product.h"

namespace tailrace::test {
namespace {

namespace fs = std::filesystem;

Words output_of(const std::string& script, const std::string& argument) {
  const Outcome outcome = run({"sh", "-ec", script, argument}, {.keep_root = true});
  EXPECT_TRUE(outcome.ok()) << outcome;
  return lines_of(outcome.out);
}

Words exports_of(const std::string& library) {
  return output_of(R"(nm -D --defined-only "$0" | awk '$2 != "A" { print $3 }')", library);
}

Words listed_in(const std::string& file) {
  Words lines = lines_of(read_file(source_path("tests/release/" + file)));
  std::erase_if(lines, [](const std::string& line) { return line.starts_with('#'); });
  return lines;
}

TEST(Exports, AreThePinnedList) {
  EXPECT_THAT(exports_of(built_library()),
              testing::UnorderedElementsAreArray(listed_in("exports.txt")));
}

TEST(Exports, AccountForEachOfLibibverbs) {
  const Words known = exports_of(built_library()) + listed_in("passed_through.txt");
  for (const char* library : {INSTALLED_LIBIBVERBS}) {
    Words unknown = exports_of(library);
    EXPECT_GT(unknown.size(), 100U);
    // Older versions serve old binaries, and private ones serve providers.
    std::erase_if(unknown, [&](const std::string& symbol) {
      return symbol.find("@@IBVERBS_1.") == std::string::npos ||
             std::ranges::count(known, symbol) > 0;
    });
    EXPECT_THAT(unknown, testing::IsEmpty())
        << "of " << library << ": add each to interpose/verbs_table.h or to passed_through.txt";
  }
}

TEST(Exports, TheLibraryBringsNeitherLibibverbsNorACxxRuntime) {
  const Words needed =
      output_of(R"(objdump -p "$0" | awk '/NEEDED/ { print $2 }')", built_library());
  EXPECT_THAT(needed, testing::Not(testing::Contains("libibverbs.so.1")));
  EXPECT_THAT(needed, testing::Not(testing::Contains("libstdc++.so.6")));
}

/// The table of docs/architecture.md. A folder may use those beside it, and all that they may use.
const std::map<std::string, Words> kMayUse = {
    {"base", {}},
    {"interpose", {"base"}},
    {"status", {"base"}},
    {"flush/rules", {"base"}},
    {"flush", {"flush/rules", "interpose/newer_abi.h", "status/records.h"}},
    {"guard", {"flush", "interpose", "status"}},
    {"observe",
     {"interpose", "status", "flush/rules/policy.h", "guard/drivers.h", "guard/post_clock.h"}},
    {"shim", {"guard", "observe", "lab/lab.h"}},
    {"fabric", {"base"}},
    {"wire", {"fabric"}},
    {"nic/model", {"base"}},
    {"nic/memory", {"base"}},
    {"nic/core", {"nic/memory", "nic/model"}},
    {"nic/verbs", {"nic/core", "fabric", "interpose"}},
    {"nic/shm", {"nic/core", "fabric"}},
    {"nic/roce", {"nic/core", "wire"}},
    {"cm/device", {"nic/verbs"}},
    {"cm/local", {"cm/device"}},
    {"cm/mad", {"cm/device", "wire"}},
    {"trace", {"base"}},
    {"fault", {"interpose", "trace"}},
    {"crash", {"interpose", "trace", "check/kinds.h", "check/symbols.h"}},
    {"check", {"crash", "status", "flush/generated.h"}},
    {"lab", {"check", "cm/local", "cm/mad", "fault", "nic/roce", "nic/shm"}},
    {"probe", {}},
    {"probe/cases", {"probe"}},
    // The command judges its options before it starts a program, and reads what that leaves.
    {"cli",
     {"wire", "nic/model", "status", "trace", "check/kinds.h", "check/suppressions.h",
      "check/symbols.h", "fault/rule.h", "fault/rule_counts.h", "interpose/names.h"}},
};

bool may_include(const std::string& folder, const std::string& header) {
  if (folder == header || folder == fs::path(header).parent_path()) return true;
  return kMayUse.contains(folder) &&
         std::ranges::any_of(kMayUse.at(folder),
                             [&](const std::string& used) { return may_include(used, header); });
}

TEST(Layers, IncludeOnlyWhatLiesBelowThem) {
  const fs::path sources = source_path("src");
  for (const auto& file : fs::recursive_directory_iterator(sources)) {
    if (file.path().extension() != ".h" && file.path().extension() != ".cpp") continue;
    const std::string folder = file.path().parent_path().lexically_relative(sources);
    ASSERT_TRUE(kMayUse.contains(folder)) << folder << " is a new layer";
    for (const std::string& line : lines_of(read_file(file.path()))) {
      if (!line.starts_with("#include \"")) continue;
      const size_t start = line.find('"') + 1;
      const std::string header = line.substr(start, line.find('"', start) - start);
      EXPECT_TRUE(may_include(folder, header)) << file.path() << " includes " << header;
    }
  }
}

TEST(Layers, OnlyTheRulesReadAPolicy) {
  const Words readers = output_of(
      R"(cd "$0" && grep -rlE '[pP]olicy(_|\(\)|\{\})?\.[a-z_]+([^a-z_"]|$)' flush guard | sort)",
      source_path("src"));
  // The table of drivers writes it.
  EXPECT_THAT(readers, testing::ElementsAre("flush/rules/arming.h", "flush/rules/plans.cpp",
                                            "flush/rules/recovery.cpp", "guard/drivers.cpp"));
}

TEST(Layers, TheGuardsLibraryIsSmall) {
  const Words sizes =
      output_of(R"(size -A "$0" | awk '$1 == ".text" { print $2 }')", built_library());
  ASSERT_EQ(sizes.size(), 1U);
  EXPECT_LE(std::stoul(sizes[0]), 450'000U);
}

}  // namespace
}  // namespace tailrace::test
