#pragma once

#include <sys/types.h>

#include <array>

#include "base/clock.h"
#include "trace/trace.h"

namespace tailrace::trace {

/// The start or the end of a request, as it waits in the queue.
struct Span {
  Time time;
  uint64_t id;
  uint64_t wr_id;
  uint64_t bytes;
  std::string_view word;
  QueueName queue;
  pid_t thread;
  bool begins;
  bool signaled;
  Flush flush;
};

/// Makes spans into events. A flood of requests goes at its pace, and is 40% dearer with fmt.
class SpanFormatter {
 public:
  /// Valid until the next call.
  std::string_view format(const Span& span, pid_t process);

 private:
  /// Keeps the digits of a field's last value, which in a flood is mostly its next.
  class Decimal {
   public:
    std::string_view operator()(uint64_t value);

   private:
    uint64_t value_ = 0;
    std::array<char, 20> digits_{'0'};
    size_t size_ = 1;
  };

  Decimal queue_, microseconds_, process_, thread_, bytes_;
  std::array<char, 512> text_{};
};

}  // namespace tailrace::trace
