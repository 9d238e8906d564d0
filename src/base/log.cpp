#include "base/log.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <string_view>
#include <tuple>

#include "base/errno_keeper.h"
#include "base/signals.h"
#include "base/thread.h"

namespace tailrace {

void log_formatted(fmt::string_view format, fmt::format_args arguments) {
  const ErrnoKeeper keeper;
  const NoCancel no_cancel;
  constexpr std::string_view kPrefix = "tailrace: ";
  std::array<char, PIPE_BUF> line;  // A longer write could mix with another process's.
  char* end = std::copy(kPrefix.begin(), kPrefix.end(), line.data());
  end = fmt::vformat_to_n(end, line.size() - kPrefix.size() - 1, format, arguments).out;
  *end++ = '\n';
  const HarmlessWrites harmless;
  std::ignore = write(STDERR_FILENO, line.data(), end - line.data());
}

}  // namespace tailrace
