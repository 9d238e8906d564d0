#include "trace/span.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace tailrace::trace {
namespace {

constexpr std::string_view kOwners[] = {"QP", "QP", "SRQ"};
constexpr std::string_view kSides[] = {"send", "receive", "receive"};
constexpr std::string_view kFlushes[] = {"", R"(,"flush":"real")", R"(,"flush":"generated")"};

struct Hex {
  uint64_t value;
};

// Inlined, so that a literal is copied as a few words.
[[gnu::always_inline]] inline char* put(char* out, std::string_view text) {
  return std::copy(text.begin(), text.end(), out);
}
char* put(char* out, Hex number) { return std::to_chars(out, out + 16, number.value, 16).ptr; }
char* put(char* out, char letter) { return *out = letter, out + 1; }

[[gnu::always_inline]] inline char* join(char* out, const auto&... parts) {
  return ((out = put(out, parts)), ...);
}

char last_digit(uint64_t number) { return static_cast<char>('0' + number % 10); }

}  // namespace

std::string QueueName::text() const {
  return fmt::format("{} {} {}", kOwners[kind], number, kSides[kind]);
}

std::string_view SpanFormatter::Decimal::operator()(uint64_t value) {
  if (value != value_) {
    value_ = value;
    size_ = std::to_chars(digits_.begin(), digits_.end(), value).ptr - digits_.begin();
  }
  return {digits_.data(), size_};
}

std::string_view SpanFormatter::format(const Span& span, pid_t process) {
  const uint64_t ns = std::chrono::nanoseconds(span.time.time_since_epoch()).count();
  char* end = join(text_.data(), ",\n", R"({"ph":")", span.begins ? 'b' : 'e');
  end = join(end, R"(","cat":"request","name":")", kOwners[span.queue.kind], ' ',
             queue_(span.queue.number), ' ', kSides[span.queue.kind]);
  end = join(end, R"(","id2":{"local":"0x)", Hex{span.id});
  end = join(end, R"("},"ts":)", microseconds_(ns / 1000), '.', last_digit(ns / 100),
             last_digit(ns / 10), last_digit(ns));
  end = join(end, R"(,"pid":)", process_(process), R"(,"tid":)", thread_(span.thread));
  if (span.begins) {
    end = join(end, R"(,"args":{"wr_id":"0x)", Hex{span.wr_id}, R"(","opcode":")", span.word,
               R"(","signaled":)", span.signaled ? "true" : "false", R"(,"bytes":)",
               bytes_(span.bytes));
  } else {
    end =
        join(end, R"(,"args":{"status":")", span.word, '"', kFlushes[static_cast<int>(span.flush)]);
  }
  return {text_.data(), put(end, "}}")};
}

}  // namespace tailrace::trace
