// All that the guard knows of particular drivers. docs/providers.md gives the source of each row.

#include "guard/drivers.h"

#include <algorithm>
#include <array>

namespace tailrace::guard {
namespace {

using namespace std::chrono_literals;
using flush::Marker;
using flush::Policy;
using flush::Wake;

struct Row {
  uint32_t vendor_id;  ///< A PCI vendor or an IEEE OUI, whichever the driver reports.
  Driver driver;
};

constexpr Policy kKeepsContract{.grace = kNever,
                                .trusted = true,
                                .flushes_sends = true,
                                .marker = Marker::kAfter,
                                .reports_depth = true};

constexpr Policy kMellanox = [] {
  Policy policy = kKeepsContract;
  policy.arming_sees_backlog = true;
  return policy;
}();

constexpr Policy kFlushesWhenPolled{.wake_for_real_flush = Wake::kAlways,
                                    .arming_sees_backlog = true};

/// Tries everything that is harmless, and presumes nothing.
constexpr Policy kCautious{.reflush = true,
                           .marker = Marker::kAfter,
                           .frees_slots_early = true,
                           .wake_for_real_flush = Wake::kAlways,
                           .arming_sees_backlog = true,
                           .error_discards_completions = true,
                           .polls_stop_short = true};

constexpr std::array kRows{
    Row{0x025452, {"ideal", kKeepsContract}},
    Row{0x0002c9, {"mlx5", kMellanox}},
    Row{0x0015b3, {"mlx4", kMellanox}},
    Row{0x0019e5,
        {"hns",
         {.grace = kNever,
          .flushes_sends = true,
          .reflush = true,
          .marker = Marker::kAfter,
          .reports_depth = true,
          .arming_sees_backlog = true}}},
    Row{0x008086,
        {"irdma", {.grace = 20ms, .polls_stop_short = true, .srq_completions_dangle = true}}},
    Row{0x001414,
        {"mana",
         {.grace = 0ms, .wake_for_real_flush = Wake::kAlways, .arming_sees_backlog = true}}},
    Row{0x001ded,
        {"erdma", {.grace = 20ms, .marker = Marker::kFirst, .arming_sees_backlog = true}}},
    Row{0x001dd8,
        {.name = "ionic",
         .policy = {.wake_for_real_flush = Wake::kAlways,
                    .arming_sees_backlog = true,
                    .error_discards_completions = true},
         .arms_at_next_poll = true,
         .kernel_stops_first = true}},
    Row{0x0014e4, {.name = "bnxt_re", .policy = kFlushesWhenPolled, .arms_at_next_poll = true}},
    Row{0x001425, {"cxgb4", kFlushesWhenPolled}},
    Row{0x001d0f, {"efa", {}, "it completes requests out of order"}},
    Row{0x001077, {"qedr", {}, "its CQs cannot be polled safely after a QP is destroyed"}},
    Row{0x005076, {"ehca", {.grace = 0ms}}},
    Row{0xffffff,
        {"rxe",
         {.grace = 20ms,
          .flushes_sends = true,
          .reflush = true,
          .marker = Marker::kAfter,
          .frees_slots_early = true,
          .queues_unblamed_sends = true}}},
    Row{0x626d74,
        {"siw",
         {.grace = 20ms,
          .frees_slots_early = true,
          .wake_for_real_flush = Wake::kIfSolicitedOnly,
          .queues_unblamed_sends = true,
          .unblamed_means_failed = true}}},
};

}  // namespace

Driver driver_of(std::string_view provider, uint32_t vendor_id, std::optional<Duration> grace) {
  const auto* row =
      std::ranges::find(kRows, provider, [](const Row& one) { return one.driver.name; });
  if (row == kRows.end()) row = std::ranges::find(kRows, vendor_id, &Row::vendor_id);
  Driver driver = row != kRows.end() ? row->driver : Driver{"unknown", kCautious};
  if (!grace) return driver;
  driver.policy.grace = driver.policy.last_resort = *grace;
  if (*grace != kNever) driver.policy.trusted = driver.policy.flushes_sends = false;
  return driver;
}

}  // namespace tailrace::guard
