#include "check/findings.h"

#include <dlfcn.h>
#include <unwind.h>

#include <algorithm>
#include <set>

#include "base/log.h"
#include "base/report.h"
#include "check/model.h"
#include "check/suppressions.h"
#include "interpose/shared.h"
#include "trace/trace.h"

// The linker's names for the bounds of this library's code.
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], __etext[];

namespace tailrace::check {
namespace {

struct Reporter {
  const Options& options;
  Suppressions suppressions;
  std::set<std::tuple<Kind, Stack, Stack>> seen;
};

Reporter* reporter = nullptr;

struct Walk {
  Stack stack;
  size_t depth = 0;
};

_Unwind_Reason_Code add_call(_Unwind_Context* frame, void* argument) {
  auto& walk = *static_cast<Walk*>(argument);
  const uintptr_t address = _Unwind_GetIP(frame);
  if (address == 0) return _URC_END_OF_STACK;
  const auto within = [=](const char* start, const char* end) {
    return address >= reinterpret_cast<uintptr_t>(start) &&
           address <= reinterpret_cast<uintptr_t>(end);
  };
  if (within(__ehdr_start, __etext) || within(shared().code_start, shared().code_end)) {
    return _URC_NO_REASON;
  }
  walk.stack.calls[walk.depth++] = address - 1;  // Inside the call, not after it.
  return walk.depth < walk.stack.calls.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
}

std::vector<Frame> frames_of(const Symbols& symbols, const Stack& stack) {
  std::vector<Frame> frames;
  for (const uintptr_t address : stack.calls) {
    if (address == 0) break;
    for (Frame& frame : symbols.frames_at(address)) frames.push_back(std::move(frame));
  }
  return frames;
}

std::string origin_of(const std::vector<Frame>& frames) {
  const auto own = std::find_if_not(frames.begin(), frames.end(), std::mem_fn(&Frame::is_plumbing));
  return own != frames.end() ? own->place() : "";
}

}  // namespace

Stack Stack::here() {
  Walk walk;
  if (checking()) _Unwind_Backtrace(add_call, &walk);
  return walk.stack;
}

bool Stack::is_librdmacm() const {
  Dl_info owner{};
  return dladdr(reinterpret_cast<void*>(calls[0]), &owner) != 0 &&
         std::string_view(owner.dli_fname).find("librdmacm.so") != std::string_view::npos;
}

Explained<void> start_findings(const Options& options) {
  if (!options.check) return {};
  return Suppressions::load(options.suppress).map([&](Suppressions suppressions) {
    reporter = new Reporter{options, std::move(suppressions)};
  });
}

bool checking() { return reporter != nullptr; }

void report(const Finding& finding) {
  const Locked locked;
  if (!checking() || !reporter->seen.emplace(finding.kind, finding.site, finding.related).second)
    return;
  const Symbols symbols(getpid());
  const std::vector<Frame> site = frames_of(symbols, finding.site);
  const std::vector<Frame> related = frames_of(symbols, finding.related);
  if (reporter->suppressions.hide(finding.kind, site) ||
      reporter->suppressions.hide(finding.kind, related))
    return;

  const std::string_view severity = is_error(finding.kind) ? "error" : "warning";
  std::string text = finding.sentence + describe(site, "    ");
  if (!related.empty())
    text += fmt::format("\n  {}{}", finding.relation, describe(related, "    "));
  log("{}[{}]: {} {}: {}", program_invocation_short_name, getpid(), severity, name_of(finding.kind),
      text);
  trace::instant("finding", name_of(finding.kind));

  const std::string& journal = reporter->options.journal;
  for (const std::string& path :
       {reporter->options.report, journal.empty() ? "" : journal + '/' + kFindingsFile}) {
    append_report(path, "finding",
                  {{"kind", name_of(finding.kind)},
                   {"severity", severity},
                   {"message", finding.sentence},
                   {"site", origin_of(site)},
                   {"related_site", origin_of(related)},
                   {"text", text}});
  }
}

}  // namespace tailrace::check
