#include "flush/gate.h"

#include <new>

namespace tailrace::flush {
namespace {

// Waits are counted in rounds of Backoff, which spins for 200, yields for 200, and then naps for
// about 70 µs in each.
constexpr unsigned kSpinRounds = 200;
constexpr unsigned kPassRounds = 420;
constexpr unsigned kCommandRounds = 550;
/// A turn that insists makes one attempt in each round.
constexpr unsigned kBatchRounds = 1800;

}  // namespace

/// A turn holds `lock` throughout. Everybody else holds it for a moment.
class Family : public std::enable_shared_from_this<Family> {
 public:
  using Passes = List<Pass, &Pass::family_hook>;
  using Standing = Pass::Standing;

  /// Takes back each pass of the list that becomes idle within `rounds`. Returns whether all did.
  static bool recall(Passes& passes, unsigned rounds) {
    // Every pass is recalled before any is waited for, and most are idle at once.
    for (auto next = passes.begin(); next != passes.end();) {
      Pass& pass = *next++;
      auto valid = Standing::kValid;
      if (takes_back(pass)) {
        pass.family_hook.unlink();
      } else {
        pass.standing_.compare_exchange_strong(valid, Standing::kRecalled);
      }
    }
    for (auto next = passes.begin(); next != passes.end();) {
      next = becomes_idle(*next, rounds) ? passes.erase(next) : std::next(next);
    }
    return passes.empty();
  }

  /// Whether only open batches are left of the passes, and they need not be waited for any longer.
  bool outlasted_by_batches(bool from_now_on) {
    for (Pass& pass : passes) {
      if (!pass.batch_open) return false;
      auto overdue = Standing::kOverdue;
      if (from_now_on) pass.standing_.compare_exchange_strong(overdue, Standing::kOutlasted);
      if (pass.standing_ != Standing::kOutlasted) return false;
    }
    return true;
  }

  SpinLock lock;
  /// Threads that wait for `lock`. They go before the next turn.
  std::atomic<uint32_t> waiting = 0;
  /// Turns that wait for commands to end. They go before the next command.
  std::atomic<uint32_t> wanted = 0;
  /// Set once, when this family has become part of another.
  std::atomic<Family*> successor = nullptr;

  std::shared_ptr<Family> successor_owner;
  uint32_t size = 1;
  uint32_t commands = 0;
  bool commands_overdue = false;  ///< A turn has given up on them, and none has ended since.
  Passes passes;
  Passes lone_passes;

 private:
  static bool takes_back(Pass& pass) {
    if (pass.standing_ == Standing::kSurrendered) return true;
    const std::unique_lock idle(pass.lock_, std::try_to_lock);
    if (idle) pass.surrender();
    return idle.owns_lock();
  }

  static bool becomes_idle(Pass& pass, unsigned rounds) {
    // A batch that has held up one turn is likely to hold up the next, which has other work to do.
    if (pass.standing_ != Standing::kRecalled) rounds = 0;
    const bool patient = rounds > kSpinRounds;
    for (Backoff backoff; !takes_back(pass); backoff.pause()) {
      if (rounds-- != 0) continue;
      auto recalled = Standing::kRecalled;
      if (patient && pass.batch_open) {
        pass.standing_.compare_exchange_strong(recalled, Standing::kOverdue);
      }
      return false;
    }
    return true;
  }
};

Member::Member() : first_family_(std::make_shared<Family>()) {}

Family& Member::family() const {
  Family* family = first_family_.get();
  while (Family* next = family->successor) family = next;
  return *family;
}

Family& Member::lock_family() const {
  for (;;) {
    Family& found = family();
    if (!found.lock.try_lock()) {
      ++found.waiting;
      found.lock.lock();
      --found.waiting;
    }
    if (found.successor == nullptr) return found;
    found.lock.unlock();
  }
}

void Member::join(Member& other) {
  for (Backoff backoff; &family() != &other.family(); backoff.pause()) {
    Family* larger = &lock_family();
    const std::lock_guard first(larger->lock, std::adopt_lock);
    Family* smaller = &other.family();
    const std::unique_lock second(smaller->lock, std::try_to_lock);
    if (!second || smaller->successor != nullptr) continue;
    // The smaller goes into the larger, which keeps every chain of successors short.
    if (larger->size < smaller->size) std::swap(larger, smaller);
    larger->size += smaller->size;
    larger->commands += smaller->commands;
    larger->passes.splice(larger->passes.end(), smaller->passes);
    larger->lone_passes.splice(larger->lone_passes.end(), smaller->lone_passes);
    if (!larger->lone_passes.empty()) Family::recall(larger->lone_passes, 0);
    smaller->successor_owner = larger->shared_from_this();
    smaller->successor = larger;
    return;
  }
}

void Member::reset_after_fork() {
  for (Family* family = first_family_.get(); family != nullptr; family = family->successor) {
    family->lock.unlock();
    family->waiting = 0;
    family->wanted = 0;
    family->commands = 0;
    new (&family->passes) Family::Passes;
    new (&family->lone_passes) Family::Passes;
  }
}

Pass::~Pass() {
  const std::lock_guard lock(member_.lock_family().lock, std::adopt_lock);
  family_hook.unlink();
}

void Pass::renew() {
  surrender();
  unlock();
  for (Backoff backoff;; backoff.pause()) {
    Family& family = member_.lock_family();
    const std::lock_guard lock(family.lock, std::adopt_lock);
    if (kind_ == Kind::kAlone && !Family::recall(family.lone_passes, kSpinRounds)) continue;
    if (!try_lock()) continue;
    if (!family_hook.is_linked()) {
      (kind_ == Kind::kAlone ? family.lone_passes : family.passes).push_back(*this);
    }
    standing_.store(Standing::kValid, std::memory_order_relaxed);
    return;
  }
}

void Pass::reset_after_fork() {
  new (&family_hook) ListHook;
  batch_open = false;
  surrender();
  unlock();
}

Command::Command(Member& member) : member_(member) {
  for (Backoff backoff; member.family().wanted != 0;) backoff.pause();
  Family& family = member.lock_family();
  ++family.commands;
  family.lock.unlock();
}

Command::~Command() {
  Family& family = member_.lock_family();
  --family.commands;
  family.commands_overdue = false;
  family.lock.unlock();
}

Turn::~Turn() {
  if (entered_ != nullptr) entered_->lock.unlock();
}

const Permit* Turn::enter() {
  if (entered_ != nullptr) return &permit_;
  if (refused_) return nullptr;
  Backoff backoff;
  for (unsigned attempts = 0; !try_enter(attempts >= kBatchRounds); ++attempts) {
    refused_ = patience_ != Patience::kInsist;
    if (refused_) return nullptr;
    backoff.pause();
  }
  return &permit_;
}

bool Turn::try_enter(bool past_batches) {
  const bool spins = patience_ == Patience::kSpin;
  Family* family = nullptr;
  Family* holding_off = nullptr;
  // The family stays open while this waits for commands, so that the data path goes on.
  Backoff backoff;
  for (unsigned rounds = spins ? kSpinRounds : kCommandRounds; family == nullptr; backoff.pause()) {
    const bool last = rounds-- == 0;
    Family& found = member_.family();
    std::unique_lock lock(found.lock, std::defer_lock);
    if ((found.waiting == 0 || last) && lock.try_lock() && found.successor == nullptr) {
      if (found.commands == 0) {
        family = &found;
        lock.release();
        break;
      }
      if (spins || found.commands_overdue) break;
      found.commands_overdue = last;
      if (holding_off == nullptr) ++(holding_off = &found)->wanted;
    }
    if (last) break;
  }
  if (holding_off != nullptr) --holding_off->wanted;
  if (family == nullptr) return false;

  const unsigned rounds = spins ? kSpinRounds : kPassRounds;
  const bool idle = Family::recall(family->passes, rounds);
  permit_.beside_batch_ = !idle;
  if ((idle || (patience_ == Patience::kInsist && family->outlasted_by_batches(past_batches))) &&
      Family::recall(family->lone_passes, rounds)) {
    entered_ = family;
    return true;
  }
  family->lock.unlock();
  return false;
}

}  // namespace tailrace::flush
