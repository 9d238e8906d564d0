#include "common/thread.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <thread>

#include "common/debug_tools.h"
#include "common/descriptor.h"

namespace tailrace {
namespace {

/// glibc ends a process when its last thread ends, and would wait for ours too.
struct OwnThreads {
  std::mutex mutex;
  int count = 0;  ///< Never more than there are.
  bool main_has_left = false;
  bool watching = false;
  pthread_key_t main_key = 0;
};
constinit OwnThreads own;

/// Needs the lock.
Result<pthread_t> create_thread(const char* name, void* (*run)(void*), void* argument) {
  sigset_t all;
  sigset_t callers;
  sigfillset(&all);
  // A thread's own faults cannot wait: blocked, they would kill the process past any handler.
  sigdelset(&all, SIGSEGV);
  sigdelset(&all, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &all, &callers);
  pthread_t thread;
  const int error = pthread_create(&thread, nullptr, run, argument);
  pthread_sigmask(SIG_SETMASK, &callers, nullptr);
  if (error != 0) return tl::unexpected(error);
  pthread_setname_np(thread, name);
  ++own.count;
  return thread;
}

bool only_own_threads_remain() {
  const std::lock_guard lock(own.mutex);
  const Descriptor file(open("/proc/self/stat", O_RDONLY | O_CLOEXEC));
  char text[1024] = {};
  const char* fields = read(file.get(), text, sizeof text - 1) > 0 ? strrchr(text, ')') : nullptr;
  char main_state = 0;
  int threads = 0;
  constexpr const char* kStateAndThreads =
      ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %d";
  return fields != nullptr && sscanf(fields, kStateAndThreads, &main_state, &threads) == 2 &&
         main_state == 'Z' && threads == own.count + 1;
}

/// Nothing tells us when another thread ends, so this looks. Few programs outlive their main
/// thread.
void* await_last_thread(void*) {
  while (!only_own_threads_remain()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  exit(0);
}

/// Needs the lock.
void watch_if_needed() {
  if (own.watching || !own.main_has_left || own.count == 0) return;
  own.watching = create_thread("tailrace-exit", await_last_thread, nullptr).has_value();
}

void note_main_leaving(void*) {
  const std::lock_guard lock(own.mutex);
  own.main_has_left = true;
  watch_if_needed();
}

struct Task {
  void* (*run)(void*);
  void* argument;
};

void* run_task(void* argument) {
  const debug_tools::Unwatched unwatched;
  const Task task = *std::unique_ptr<Task>(static_cast<Task*>(argument));
  void* result = task.run(task.argument);
  const std::lock_guard lock(own.mutex);
  --own.count;
  return result;
}

}  // namespace

Result<pthread_t> start_thread(const char* name, void* (*run)(void*), void* argument) {
  auto* task = new (std::nothrow) Task{run, argument};
  if (task == nullptr) return tl::unexpected(ENOMEM);
  const NoCancel no_cancel;
  const std::lock_guard lock(own.mutex);
  const Result<pthread_t> thread = create_thread(name, run_task, task);
  if (!thread) delete task;
  watch_if_needed();
  return thread;
}

void end_with_the_programs_threads() {
  if (pthread_key_create(&own.main_key, note_main_leaving) != 0) return;
  pthread_setspecific(own.main_key, &own);
  pthread_atfork(nullptr, nullptr, [] {
    new (&own) OwnThreads{.main_key = own.main_key};
    pthread_setspecific(own.main_key, &own);
  });
}

}  // namespace tailrace
