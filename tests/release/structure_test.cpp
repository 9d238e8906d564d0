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
        << "of " << library << ": add each to common/verbs_table.h or to passed_through.txt";
  }
}

TEST(Exports, TheLibraryBringsNeitherLibibverbsNorACxxRuntime) {
  const Words needed =
      output_of(R"(objdump -p "$0" | awk '/NEEDED/ { print $2 }')", built_library());
  EXPECT_THAT(needed, testing::Not(testing::Contains("libibverbs.so.1")));
  EXPECT_THAT(needed, testing::Not(testing::Contains("libstdc++.so.6")));
}

TEST(Layers, IncludeOnlyWhatLiesBelowThem) {
  // Besides common/. A name without a slash allows a whole layer.
  const std::map<std::string, std::set<std::string>> may_use = {
      {"common", {}},
      {"flush", {}},
      {"guard", {"flush"}},
      {"fabric", {}},
      {"nic", {"fabric"}},
      {"cm", {"nic", "fabric"}},
      {"fault", {}},
      {"check", {"flush"}},
      {"shim", {"flush", "guard", "fabric", "nic", "cm", "fault", "check"}},
      {"probe", {}},
      // The command judges its options before it starts a program, and reads what that leaves.
      {"cli",
       {"check/kinds.h", "check/suppressions.h", "check/symbols.h", "fabric/directory.h",
        "fault/rule.h", "fault/score.h", "nic/profile.h"}},
  };
  const fs::path sources = source_path("src");
  for (const auto& file : fs::recursive_directory_iterator(sources)) {
    if (!file.is_regular_file() || file.path().parent_path() == sources) continue;
    const std::string layer = *file.path().lexically_relative(sources).begin();
    ASSERT_TRUE(may_use.contains(layer)) << layer << " is a new layer";
    for (const std::string& line : lines_of(read_file(file.path()))) {
      if (!line.starts_with("#include ")) continue;
      const size_t start = line.find_first_of("\"<") + 1;
      const std::string header = line.substr(start, line.find_first_of("\">", start) - start);
      const std::string used = header.substr(0, header.find('/'));
      if (used == layer || used == "common" || (!may_use.contains(used) && used != "..")) continue;
      EXPECT_TRUE(may_use.at(layer).contains(used) || may_use.at(layer).contains(header))
          << file.path() << " includes " << header;
    }
  }
}

}  // namespace
}  // namespace tailrace::test
