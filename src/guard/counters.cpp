#include "guard/counters.h"

#include "base/report.h"
#include "guard/process.h"

namespace tailrace::guard {
namespace {

constinit std::atomic<bool> first_record_due = false;
constinit std::atomic<bool> opened_device = false;

[[gnu::destructor]] void report_at_exit() {
  if (opened_device) c_boundary(report_counters);
}

}  // namespace

void note_device_opened() {
  if (!opened_device.exchange(true)) first_record_due = true;
}

void report_counters() {
  bool news = first_record_due.exchange(false);
  const auto take = [&news](std::atomic<uint64_t>& counter) {
    const uint64_t count = counter.exchange(0);
    news |= count != 0;
    return count;
  };
  const std::initializer_list<ReportField> fields{
      {"failed_qps", take(process_counters.failed_qps)},
      {"real_flushes", take(process_counters.real_flushes)},
      {"generated_flushes", take(process_counters.generated_flushes)},
      {"reflushes", take(process_counters.reflushes)},
      {"late_completions_dropped", take(process_counters.late_completions)},
      {"late_successes", take(process_counters.late_successes)}};
  if (news) append_report(options->report, "counters", fields);
}

void restart_counters() {
  new (&process_counters) flush::Counters{};
  first_record_due = false;
}

}  // namespace tailrace::guard
