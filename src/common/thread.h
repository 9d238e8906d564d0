#pragma once

#include <pthread.h>

#include "common/result.h"

namespace tailrace {

/// Starts a thread that takes none of the host program's signals. `name` has at most 15 bytes.
Result<pthread_t> start_thread(const char* name, void* (*run)(void*), void* argument);

/// Makes the process exit once the program's last thread has ended, though ours still run. Called
/// once, on the main thread.
void end_with_the_programs_threads();

/// Keeps a thread from being cancelled in a scope that holds a lock across a system call.
class NoCancel {
 public:
  NoCancel() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &saved_); }
  NoCancel(const NoCancel&) = delete;
  ~NoCancel() { pthread_setcancelstate(saved_, nullptr); }

 private:
  int saved_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace tailrace
