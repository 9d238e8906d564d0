#pragma once

#include <cerrno>

namespace tailrace {

/// Restores errno at the end of a scope, so that the host program sees none of our own calls.
class ErrnoKeeper {
 public:
  ErrnoKeeper() = default;
  ErrnoKeeper(const ErrnoKeeper&) = delete;
  ~ErrnoKeeper() { errno = saved_; }

 private:
  int saved_ = errno;
};

}  // namespace tailrace
