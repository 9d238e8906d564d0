#pragma once

#include <sys/types.h>

#include <cstdint>

#include "base/descriptor.h"

namespace tailrace {

/// Recognises an open file. The host program may close any descriptor behind our back, as a daemon
/// does, and reuse its number. We must then not read, write or close the stranger.
///
/// A file is known by its inode. All eventfds, timers and epoll descriptors share one inode, so
/// they get a mark instead: the number of an I/O signal, which they never raise.
class FileIdentity {
 public:
  FileIdentity() = default;
  explicit FileIdentity(int fd);

  bool matches(int fd) const;

 private:
  dev_t device_ = 0;
  ino_t inode_ = 0;
  int mark_ = 0;
};

/// Owns a descriptor that stays open for long, and so may be lost.
class KeptDescriptor {
 public:
  KeptDescriptor() = default;
  explicit KeptDescriptor(int fd) : fd_(fd), identity_(fd) {}
  KeptDescriptor(KeptDescriptor&&) noexcept = default;
  KeptDescriptor& operator=(KeptDescriptor other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(identity_, other.identity_);
    return *this;
  }
  ~KeptDescriptor() {
    if (lost()) fd_.release();
  }

  /// -1 once it is lost, which every system call refuses.
  int get() const { return lost() ? -1 : fd_.get(); }
  /// For a call that can do a stranger no harm.
  int number() const { return fd_.get(); }
  bool lost() const { return fd_ && !is_same_file(fd_.get()); }
  bool is_same_file(int fd) const { return identity_.matches(fd); }
  int release() { return fd_.release(); }
  explicit operator bool() const { return static_cast<bool>(fd_); }

 private:
  Descriptor fd_;
  FileIdentity identity_;
};

}  // namespace tailrace
