#pragma once

#include <cstddef>

// The sanitizer or Valgrind that the program runs under. A build of Tailrace that is sanitized
// itself has nothing to explain to its sanitizer, and finds none.
namespace tailrace::debug_tools {

bool has_thread_sanitizer();

/// Whether a tool tracks the program's memory. It cannot see what another process does there.
bool watch_memory();

bool has_valgrind();

/// The device is about to use these bytes. AddressSanitizer reports them if they are not valid.
void check_access(const void* address, size_t bytes, bool writes);

/// The device has written these bytes, so Valgrind is to take them for initialised.
void mark_written(void* address, size_t bytes);

/// What comes before a `release` of a token happens before what follows a later `acquire` of it.
void release(const void* token);
void acquire(const void* token);

/// In its scope ThreadSanitizer sees no access by this thread. It cannot see our atomics, so it
/// would take what they order for races.
class Unwatched {
 public:
  Unwatched();
  Unwatched(const Unwatched&) = delete;
  ~Unwatched();
};

}  // namespace tailrace::debug_tools
