#pragma once

#include <fmt/format.h>

namespace tailrace {

void log_formatted(fmt::string_view format, fmt::format_args arguments);

/// Writes "tailrace: ..." to stderr as one line and in one write. Keeps errno and allocates
/// nothing.
template <class... Arguments>
void log(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
#if FMT_VERSION >= 100000
  log_formatted(format.get(), fmt::make_format_args(arguments...));
#else
  log_formatted(format, fmt::make_format_args(arguments...));
#endif
}

}  // namespace tailrace
