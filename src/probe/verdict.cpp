#include "probe/verdict.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>

namespace tailrace::probe {

namespace {
std::string observed;
}  // namespace

void observe(const std::string& observation) {
  observed += (observed.empty() ? "" : " ") + observation;
}

const std::string& observations() { return observed; }

void skip(const std::string& why) { throw Verdict("skip", "", why); }

void must(int result, const char* call) {
  if (result == 0) return;
  const int error = result == -1 ? errno : std::abs(result);  // Some providers negate it.
  if (error == EOPNOTSUPP || error == ENOSYS) skip(fmt::format("The device lacks {}.", call));
  throw Verdict("error", "", fmt::format("{} failed: {}.", call, strerror(error)));
}

}  // namespace tailrace::probe
