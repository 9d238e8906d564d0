#pragma once

#include <fcntl.h>

#include <csignal>

#include "base/descriptor.h"

namespace tailrace {

/// Owns a descriptor that the host program may close behind our back, and whose number it may
/// then reuse. The open file carries a mark, so that we never write to or close a stranger. The
/// mark is its I/O signal, set to the one that it would raise anyway.
class MarkedDescriptor {
 public:
  MarkedDescriptor() = default;
  explicit MarkedDescriptor(int fd) : fd_(fd) {
    if (fd_) fcntl(fd, F_SETSIG, SIGIO);
  }
  MarkedDescriptor(MarkedDescriptor&&) noexcept = default;
  MarkedDescriptor& operator=(MarkedDescriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~MarkedDescriptor() {
    const ErrnoKeeper keeper;
    if (lost()) fd_.release();
  }

  /// -1 once it is lost, which every system call refuses.
  int get() const { return lost() ? -1 : fd_.get(); }
  /// For a call that can do a stranger no harm.
  int number() const { return fd_.get(); }
  bool lost() const { return fd_ && fcntl(fd_.get(), F_GETSIG) != SIGIO; }
  int release() { return fd_.release(); }
  explicit operator bool() const { return static_cast<bool>(fd_); }

 private:
  Descriptor fd_;
};

}  // namespace tailrace
