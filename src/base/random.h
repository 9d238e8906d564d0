#pragma once

#include <sys/random.h>

#include "base/clock.h"

namespace tailrace {

/// Never 0.
inline uint64_t random_token() {
  uint64_t token = Clock::now().time_since_epoch().count();  // Serves early in boot.
  [[maybe_unused]] const ssize_t filled = getrandom(&token, sizeof token, GRND_NONBLOCK);
  return token | 1;
}

}  // namespace tailrace
