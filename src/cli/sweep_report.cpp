#include "cli/sweep_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/json.h"

namespace tailrace::cli {
namespace {

constexpr size_t kRulesListed = 3;

struct Group {
  const Problem* problem;
  std::vector<const SweepRun*> runs;
};

std::string indented(const std::string& text, std::string_view indent) {
  std::string shown;
  for (const std::string& line : split(text, '\n'))
    shown += fmt::format("{}{}\n", indent, printable(line));
  return shown;
}

std::string describe_problem(const Problem& problem, const SweepRun& run) {
  std::string text = indented(problem.detail, "  ");
  if (!run.result.output.empty())
    text += "  The output ended:\n" + indented(run.result.output, "    ");
  return text + fmt::format("  Replay: {}\n", run.replay);
}

std::vector<Group> group_by_cause(const std::vector<SweepRun>& runs) {
  std::vector<Group> groups;
  for (const SweepRun& run : runs) {
    for (const Problem& problem : run.result.problems) {
      auto group = std::find_if(groups.begin(), groups.end(), [&](const Group& other) {
        return other.problem->kind == problem.kind && other.problem->cause == problem.cause;
      });
      if (group == groups.end()) group = groups.insert(group, {&problem});
      if (group->runs.empty() || group->runs.back() != &run) group->runs.push_back(&run);
    }
  }
  return groups;
}

std::string xml_text(const std::string& raw) {
  // The round trip replaces what is not UTF-8.
  const std::string text =
      Json::parse(Json(raw).dump(-1, ' ', false, Json::error_handler_t::replace));
  std::string escaped;
  for (const char c : text) {
    const bool special = std::string_view("<>&\"\n").find(c) != std::string_view::npos;
    escaped += special ? fmt::format("&#{};", int{c}) : printable({&c, 1});
  }
  return escaped;
}

size_t count_unreached(const std::vector<SweepRun>& runs) {
  return std::count_if(runs.begin(), runs.end(), [](const SweepRun& run) {
    return run.result.problems.empty() && !run.reached();
  });
}

size_t count_troubled(const std::vector<SweepRun>& runs) {
  return std::count_if(runs.begin(), runs.end(),
                       [](const SweepRun& run) { return !run.result.problems.empty(); });
}

}  // namespace

void print_problem(const Problem& problem, const SweepRun& run) {
  fmt::print("{}: {}\n{}\n", problem.kind, printable(problem.cause),
             describe_problem(problem, run));
}

size_t print_findings(const std::vector<SweepRun>& runs) {
  const std::vector<Group> groups = group_by_cause(runs);
  for (const Group& group : groups) {
    Words rules;
    for (const SweepRun* run : group.runs) rules.push_back(printable(run->rule));
    if (rules.size() > kRulesListed) rules.resize(kRulesListed), rules.emplace_back("...");
    fmt::print("{}: {}\n  In {} run{}: {}\n{}\n", group.problem->kind,
               printable(group.problem->cause), group.runs.size(), group.runs.size() > 1 ? "s" : "",
               fmt::join(rules, ", "), describe_problem(*group.problem, *group.runs.front()));
  }
  const size_t troubled = count_troubled(runs);
  const size_t unreached = count_unreached(runs);
  fmt::print("{} runs: {} fine, {} with findings, {} where the fault did not fire.\n", runs.size(),
             runs.size() - troubled - unreached, troubled, unreached);
  return groups.size();
}

std::string junit_report(const std::vector<SweepRun>& runs, const std::string& suite) {
  std::string xml = fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"{}\" tests=\"{}\" "
      "failures=\"{}\" skipped=\"{}\">\n",
      xml_text(suite), runs.size(), count_troubled(runs), count_unreached(runs));
  for (const SweepRun& run : runs) {
    xml += fmt::format(R"(  <testcase classname="tailrace.sweep" name="{}" time="{:.3f}">)",
                       xml_text(run.rule), run.result.seconds);
    for (const Problem& problem : run.result.problems) {
      xml += fmt::format(R"(<failure type="{}" message="{}">{}</failure>)", problem.kind,
                         xml_text(problem.cause), xml_text(describe_problem(problem, run)));
    }
    if (run.result.problems.empty() && !run.reached())
      xml += R"(<skipped message="the fault did not fire"/>)";
    xml += "</testcase>\n";
  }
  return xml + "</testsuite>\n";
}

}  // namespace tailrace::cli
