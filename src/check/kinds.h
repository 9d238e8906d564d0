#pragma once

#include <array>
#include <string_view>

namespace tailrace::check {

/// The kinds of finding: errors, then warnings.
enum class Kind {
  kDeregInUse,
  kUnmapInUse,
  kUseAfterDestroy,
  kUnackedEvents,
  kCqOverrun,
  kUnsignaledFull,
  kEarlyRelease,
  kAbandonedRequests,
  kLeak,
  kNeededGuard,
  kWrongLid,
  kWrongMtu,
  kWrongPsn,
};

inline constexpr std::array<std::string_view, 13> kKindNames{
    "dereg-in-use",    "unmap-in-use",  "use-after-destroy",  "unacked-events", "cq-overrun",
    "unsignaled-full", "early-release", "abandoned-requests", "leak",           "needed-guard",
    "wrong-lid",       "wrong-mtu",     "wrong-psn"};

constexpr std::string_view name_of(Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }
constexpr bool is_error(Kind kind) { return kind <= Kind::kUnsignaledFull; }

/// The file of the launcher's journal directory to which findings are appended, as in a report.
inline constexpr const char* kFindingsFile = "findings";

}  // namespace tailrace::check
