#include "base/fork.h"

#include <array>

#include "base/errno_keeper.h"
#include "base/thread.h"

namespace tailrace {
namespace {

struct Gate {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
  int inside = 0;
  int waiting_forks = 0;
  bool forking = false;

  template <class Condition, class Change>
  void when(Condition condition, Change change) {
    pthread_mutex_lock(&mutex);
    while (!condition()) {
      const NoCancel no_cancel;
      pthread_cond_wait(&changed, &mutex);
    }
    const bool had_waiters = waiting_forks != 0 || forking;
    change();
    if (had_waiters) pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
  }

  template <class Change>
  void now(Change change) {
    when([] { return true; }, change);
  }
};

constinit Gate gate;
constinit std::array<ForkHandlers, static_cast<size_t>(ForkRank::kCount)> ranks{};
constinit thread_local int depth = 0;

/// A thread that forks from inside the library is in a crash handler, and its child will exec.
bool forks_from_inside() { return depth > 1; }

void before_fork() {
  ++depth;
  if (forks_from_inside()) return;
  gate.now([] { ++gate.waiting_forks; });
  gate.when([] { return gate.inside == 0 && !gate.forking; },
            [] { --gate.waiting_forks, gate.forking = true; });
  for (const ForkHandlers& handlers : ranks) {
    if (handlers.before != nullptr) handlers.before();
  }
}

void after_fork(void (*ForkHandlers::*handler)()) {
  const ErrnoKeeper keeper;
  if (!forks_from_inside()) {
    for (size_t rank = ranks.size(); rank-- > 0;) {
      if (ranks[rank].*handler != nullptr) (ranks[rank].*handler)();
    }
    if (handler == &ForkHandlers::in_child) gate = {};
    gate.now([] { gate.forking = false; });
  }
  --depth;
}

}  // namespace

NoFork::NoFork(Kind kind) {
  if (depth++ != 0) return;
  // One of our threads goes ahead of a fork only while that has to wait anyway.
  const auto open = [kind] {
    return !gate.forking &&
           (gate.waiting_forks == 0 || (kind == Kind::kOwnThread && gate.inside != 0));
  };
  gate.when(open, [] { ++gate.inside; });
}

NoFork::~NoFork() {
  if (depth == 1) gate.now([] { --gate.inside; });
  --depth;
}

void on_fork(ForkRank rank, const ForkHandlers& handlers) {
  gate.now([&] { ranks[static_cast<size_t>(rank)] = handlers; });
}

void prepare_for_forks() {
  pthread_atfork(
      before_fork, [] { after_fork(&ForkHandlers::in_parent); },
      [] { after_fork(&ForkHandlers::in_child); });
}

}  // namespace tailrace
