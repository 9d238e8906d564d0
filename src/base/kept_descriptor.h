#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/errno_keeper.h"

namespace tailrace {

/// The descriptor of a file with an inode of its own, which stays open for long. The program may
/// close it behind our back and reuse its number, so it is recognised by its inode before each use.
class KeptDescriptor {
 public:
  KeptDescriptor() = default;
  KeptDescriptor(const KeptDescriptor&) = delete;
  ~KeptDescriptor() { reset(); }

  void reset(Descriptor fd = {}) {
    const Descriptor old(get());
    struct stat status {};
    if (fd) fstat(fd.get(), &status);
    device_ = status.st_dev;
    inode_ = status.st_ino;
    fd_ = fd.release();
  }

  /// -1 once the program has closed it.
  int get() const { return is_same_file(fd_) ? fd_ : -1; }
  int number() const { return fd_; }

  bool is_same_file(int fd) const {
    const ErrnoKeeper keeper;
    struct stat status;
    return fd >= 0 && fstat(fd, &status) == 0 && status.st_dev == device_ &&
           status.st_ino == inode_;
  }

 private:
  int fd_ = -1;
  dev_t device_ = 0;
  ino_t inode_ = 0;
};

}  // namespace tailrace
