#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include <cstdint>
#include <span>

#include "nic/memory/short_copy.h"

/// Copies that survive memory which the program has unmapped since it registered it.
namespace tailrace::nic {

using Parts = std::span<const iovec>;

enum class Copied { kDone, kBadSource, kBadTarget, kRefused, kRecalled };

/// Installs the handler for SIGSEGV and SIGBUS, once. It passes on every fault but these copies'.
void catch_faults();

/// Each tries one byte of every page, and changes nothing.
bool readable(Parts parts);
bool writable(Parts parts);

bool copy_long(void* to, const void* from, size_t bytes);

/// By a debugging tool, which is to see each of them.
inline constinit bool copies_are_watched = false;

inline bool copy_bytes(void* to, const void* from, size_t bytes) {
  if constexpr (kHasShortCopy) {
    if (bytes <= kShortCopyBytes && !copies_are_watched)
      return tailrace_short_copy(to, from, bytes);
  }
  return copy_long(to, from, bytes);
}

/// Both lists have the same length in bytes. The last byte lands last.
Copied copy(Parts to, Parts from);

/// Each leaves the old value in `operand`, and is atomic against the program's own atomics.
bool fetch_add(uint64_t* target, uint64_t& operand);
bool compare_swap(uint64_t* target, uint64_t& operand, uint64_t swap);

}  // namespace tailrace::nic
