#include "probe/cases.h"

#include <algorithm>
#include <array>

namespace tailrace::probe {
namespace {

constexpr std::array<std::string_view, 10> kRules{"once",      "order",      "late-post", "wake",
                                                  "any-cause", "bounded",    "released",  "final",
                                                  "srq",       "transparent"};

auto rank_of(const Case& entry) {
  return std::find(kRules.begin(), kRules.end(), entry.name.substr(0, entry.name.find('/')));
}

}  // namespace

Cases all_cases() {
  Cases all;
  for (const auto group : {once_cases, transport_cases, order_cases, late_post_cases, wake_cases,
                           cause_cases, connection_cases, killed_peer_cases, bounded_cases,
                           final_cases, srq_cases, transparent_cases, program_cases}) {
    for (const Case& entry : group()) {
      if (entry.api != Api::kExtended) all.emplace_back(entry).api = Api::kClassic;
      if (entry.api == Api::kClassic) continue;
      all.emplace_back(entry).api = Api::kExtended;
      all.back().name += ".ex";
    }
  }
  std::stable_sort(all.begin(), all.end(),
                   [](const Case& a, const Case& b) { return rank_of(a) < rank_of(b); });
  return all;
}

}  // namespace tailrace::probe
