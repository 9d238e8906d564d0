#pragma once

#include <cstddef>

// The sanitizer or Valgrind that the program runs under. A build of Tailrace that is sanitized
// itself has nothing to explain to its sanitizer, and finds none.
namespace tailrace::debug_tools {

bool has_thread_sanitizer();

/// Whether a tool tracks the program's memory. It cannot see what another process does there.
bool watch_memory();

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

/// In its scope Valgrind reports nothing about this thread.
class Unreported {
 public:
  Unreported();
  Unreported(const Unreported&) = delete;
  ~Unreported();
};

}  // namespace tailrace::debug_tools
