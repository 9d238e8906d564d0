#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace tailrace {

struct ReportField {
  const char* name;
  std::variant<int64_t, uint64_t, bool, std::string_view> value;
};

/// Appends {"type", "pid", "program", fields...} to the file as one JSON line, in one write, so
/// that processes can share it. Does nothing for an empty path, and logs a failure.
void append_report(const std::string& path, std::string_view type,
                   std::span<const ReportField> fields);
inline void append_report(const std::string& path, std::string_view type,
                          std::initializer_list<ReportField> fields) {
  append_report(path, type, std::span(fields));
}

/// `text` as a quoted JSON string.
std::string json_string(std::string_view text);

}  // namespace tailrace
