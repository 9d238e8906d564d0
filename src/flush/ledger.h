#pragma once

#include <bit>

#include "flush/policy.h"
#include "flush/token.h"
#include "status/records.h"

namespace tailrace::flush {

/// One slot for each outstanding request of a work queue, in posting order, named by a sequence
/// number that wraps. One thread at a time may add at the head while another retires at the tail.
class Ledger {
 public:
  /// A device may round the depth up to a power of two, less one, unannounced. This is more.
  static constexpr uint32_t capacity_for(uint32_t depth, const Policy& policy) {
    return std::bit_ceil(policy.reports_depth ? depth : depth + 1);
  }

  Ledger(LedgerRecord& record, RequestRecord* slots)
      : record_(record), slots_(slots), mask_(record.capacity - 1) {}

  uint32_t capacity() const { return mask_ + 1; }
  // Acquire: a slot is filled before the head passes it, and read before the tail does.
  uint32_t head() const { return record_.head.load(std::memory_order_acquire); }
  uint32_t tail() const { return record_.tail.load(std::memory_order_acquire); }
  uint32_t size() const {
    const uint32_t oldest = tail();  // First, so that it cannot have passed the head that is read.
    return head() - oldest;
  }
  bool empty() const { return size() == 0; }
  bool contains(uint32_t sequence) const { return sequence - tail() < size(); }

  RequestRecord& operator[](uint32_t sequence) const { return slots_[sequence & mask_]; }

  /// For `tailrace status`.
  void show_owing(bool owing) const { record_.owing = owing ? 1 : 0; }

  /// Adds the slots filled before `end`, or takes back those from `end` on.
  void move_head(uint32_t end) { record_.head.store(end, std::memory_order_release); }

  /// Whether a request before `end` still needs a completion of its own, so that the tail may not
  /// jump there. An unsignaled send needs none once the device has gone past it.
  bool owes_before(uint32_t end) const {
    for (uint32_t sequence = tail(); sequence != end; ++sequence) {
      const RequestRecord& request = (*this)[sequence];
      if ((request.signaled || request.held) && !request.reported) return true;
    }
    return false;
  }

  /// Keeps the slot of a request that completed ahead of one that is still owed.
  void mark_reported(uint32_t sequence) {
    (*this)[sequence].reported = 1;
    out_of_order_ = true;
  }

  [[gnu::always_inline]] void retire_before(uint32_t end) {
    if (out_of_order_) [[unlikely]] {
      while (end != head() && (*this)[end].reported) ++end;
    }
    record_.tail.store(end, std::memory_order_release);
  }

  /// Retires an outstanding request and the unsignaled ones before it, and gives its id. Does
  /// nothing unless it is the next that is owed.
  [[gnu::always_inline]] bool retire_in_turn(uint32_t sequence, uint64_t& wr_id) {
    const uint32_t oldest = tail();
    if (sequence - oldest >= head() - oldest) return false;
    if (sequence != oldest) [[unlikely]] {
      if (owes_before(sequence)) return false;
    }
    wr_id = (*this)[sequence].wr_id;
    retire_before(sequence + 1);
    return true;
  }

  /// Retires requests that complete one after another, and touches the ledger only at its end.
  class Run {
   public:
    Run() = default;  ///< Takes nothing.
    Run(Ledger& ledger, uint32_t identity)
        : ledger_(&ledger),
          slots_(ledger.slots_),
          mask_(ledger.mask_),
          identity_(identity),
          next_(ledger.tail()),
          end_(ledger.out_of_order_ ? next_ : ledger.head()) {}
    Run(const Run&) = delete;
    ~Run() {
      if (ledger_ != nullptr) ledger_->record_.tail.store(next_, std::memory_order_release);
    }

    /// If `wr_id` is the token of the oldest request, puts the program's id in its place.
    bool take(uint64_t& wr_id) {
      if (wr_id != Token{identity_, next_}.wr_id() || next_ == end_) return false;
      wr_id = slots_[next_++ & mask_].wr_id;
      return true;
    }

   private:
    Ledger* ledger_ = nullptr;
    const RequestRecord* slots_ = nullptr;
    uint32_t mask_ = 0;
    uint32_t identity_ = 0;
    uint32_t next_ = 0;
    uint32_t end_ = 0;
  };

  /// Where the requests that the device was given end, and the held ones begin.
  uint32_t device_end() const {
    uint32_t end = head();
    while (end != tail() && (*this)[end - 1].held) --end;
    return end;
  }

 private:
  LedgerRecord& record_;
  RequestRecord* slots_;
  uint32_t mask_;
  bool out_of_order_ = false;
};

}  // namespace tailrace::flush
