#pragma once

#include <cstdint>

// The library's one fork discipline. A child has only the thread that forked, so at that moment no
// other may be half way through anything that the child will need:
//
// - Most verbs, and each turn of a worker, run under NoFork, and a fork waits for them.
// - The data path, and verbs that wait for the program, cannot. Whatever they share has handlers
//   here, which hold its lock across the fork.
namespace tailrace {

/// Keeps other threads from forking in its scope, which must not wait for the program. It nests.
class NoFork {
 public:
  /// A verb lets a waiting fork go first. Our own threads do not, since a verb may wait for them.
  enum class Kind { kVerb, kOwnThread };

  explicit NoFork(Kind kind = Kind::kVerb);
  NoFork(const NoFork&) = delete;
  ~NoFork();
};

/// Who has locks to take before a fork, in the order in which they are taken anywhere.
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

/// Once, when the library is loaded.
void prepare_for_forks();

}  // namespace tailrace
