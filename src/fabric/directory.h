#pragma once

#include <string>

#include "base/descriptor.h"
#include "base/result.h"

namespace tailrace::fabric {

/// A fabric: the directory through which one user's programs find each other. The software NIC's
/// entries all begin with "nic"; other layers may keep their own beside them.
struct Directory {
  std::string path;  ///< Absolute, so that it survives chdir.
  Descriptor fd;
};

/// The fabric of programs that name none: /dev/shm/tailrace-UID.
std::string default_path();

/// Opens the fabric at `path` (empty: the default), creating it and its parents if missing.
/// Whoever can write there can reach registered memory, so it must be this user's and writable;
/// it is made private (0700), and refused if others could already have written to it.
Explained<Directory> open_directory(const std::string& path);

}  // namespace tailrace::fabric
