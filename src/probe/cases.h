#pragma once

#include <string>
#include <vector>

#include "probe/settings.h"

namespace tailrace::probe {

enum class Api { kClassic, kExtended, kBoth };

/// One test of one rule. It passes by returning, and runs in a process of its own.
struct Case {
  std::string name;  ///< RULE/WHAT, and ".ex" after it for the extended API.
  void (*run)(const Settings&);
  const char* summary;
  Api api = Api::kClassic;
  /// It needs a fault injected from outside, so it runs only when named.
  bool on_request = false;
};

using Cases = std::vector<Case>;

/// By rule, in the contract's order. Each case has one API.
Cases all_cases();

// One file of cases/ each.
Cases once_cases();
Cases transport_cases();
Cases order_cases();
Cases late_post_cases();
Cases wake_cases();
Cases cause_cases();
Cases connection_cases();
Cases killed_peer_cases();
Cases bounded_cases();
Cases final_cases();
Cases srq_cases();
Cases transparent_cases();
Cases program_cases();

/// Renews the deadline of a long case, so that a slow device is not taken for a hung one.
void note_progress();

}  // namespace tailrace::probe
