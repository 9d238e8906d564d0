#pragma once

#include <cstdint>
#include <mutex>

// A forked child has only the thread that forked, so another may have been half way through
// something that the child needs. There are two ways to deal with that.
//
// - The guard never makes a fork or a verb wait for the other. It has only `in_child` handlers,
// which
//   mend its state. Its own threads are asked to pause, so that they hold no lock of a provider,
//   but neither side waits long for that.
// - The lab's layers have `before` handlers, which hold their locks across the fork. Once there is
//   one, a fork waits for every scope of NoFork, and each new scope waits for the fork.
namespace tailrace {

/// Keeps other threads from forking in its scope, which must not wait for the program. It nests.
class NoFork {
 public:
  enum class Kind {
    kVerb,       ///< It does nothing unless a layer has a `before` handler.
    kOwnThread,  ///< It may go ahead of a waiting fork, since a verb may be waiting for it.
  };

  explicit NoFork(Kind kind = Kind::kVerb);
  NoFork(const NoFork&) = delete;
  ~NoFork();

 private:
  bool counted_ = false;
};

/// Who has handlers, in the order in which their locks are taken anywhere.
enum class ForkRank : uint8_t {
  kGuard,
  kFault,
  kCheck,
  kConnectionManager,
  kNic,
  kTaps,
  kCounters,
  kStatusFile,
  kTrace,
  kThreads,
  kCount,
};

struct ForkHandlers {
  void (*before)();
  void (*in_parent)();
  void (*in_child)();
};

/// Call under NoFork, before the lock is first taken.
void on_fork(ForkRank rank, const ForkHandlers& handlers);

/// In a child. Frees the mutex, and returns whether another thread held it at the fork.
inline bool break_lock(std::mutex& mutex) {
  const bool was_held = !mutex.try_lock();
  was_held ? void(new (&mutex) std::mutex) : mutex.unlock();
  return was_held;
}

/// Once, when the library is loaded.
void prepare_for_forks();

}  // namespace tailrace
