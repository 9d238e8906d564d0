#pragma once

#include <array>
#include <string>

#include "check/kinds.h"
#include "base/options.h"

namespace tailrace::check {

/// Where the program called from.
struct Stack {
  /// Empty unless checks are on.
  static Stack here();

  /// Whether the call came from librdmacm, for its own purposes or the program's.
  bool is_librdmacm() const;
  auto operator<=>(const Stack&) const = default;  // NOLINT(modernize-use-nullptr)

  std::array<uintptr_t, 6> calls{};
};

struct Finding {
  Kind kind;
  std::string sentence;
  Stack site;
  const char* relation = "";  ///< What happened at `related`, as in "posted".
  Stack related;
};

/// Turns checks on if the options ask for them.
Explained<void> start_findings(const Options& options);
bool checking();

/// Prints and records a finding, unless it is suppressed or its two places have had it before.
void report(const Finding& finding);

}  // namespace tailrace::check
