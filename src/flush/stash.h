#pragma once

#include <memory>
#include <new>

#include "flush/device.h"

namespace tailrace::flush {

class WorkQueue;

/// Real completions that were taken from a CQ ahead of the program, in their order. Its memory is
/// touched only as far as it has filled, which on a healthy CQ is hardly at all.
class Stash {
 public:
  struct Entry {
    Completion completion;
    WorkQueue* queue;  ///< Null for a QP that is not guarded.
    uint32_t slots;    ///< Queue slots that the program gets back with it.
  };

  explicit Stash(size_t capacity) : entries_(new Entry[capacity]), capacity_(capacity) {}

  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  size_t room() const { return capacity_ - size_; }

  void push(const Entry& entry) { at(size_++) = entry; }
  const Entry& front() const { return at(0); }
  void pop() { first_ = --size_ == 0 || first_ + 1 == capacity_ ? 0 : first_ + 1; }

  void remove(const WorkQueue* queue) {
    size_t kept = 0;
    for (size_t i = 0; i < size_; ++i) {
      if (at(i).queue != queue) at(kept++) = at(i);
    }
    size_ = kept;
  }

  /// Allocates, so not for the data path. Returns whether there is that much room now.
  bool make_room(size_t wanted) {
    if (room() >= wanted) return true;
    const size_t capacity = 2 * size_ + wanted;
    std::unique_ptr<Entry[]> larger(new (std::nothrow) Entry[capacity]);
    if (!larger) return false;
    for (size_t i = 0; i < size_; ++i) larger[i] = at(i);
    entries_ = std::move(larger);
    capacity_ = capacity;
    first_ = 0;
    return true;
  }

 private:
  Entry& at(size_t index) const {
    index += first_;
    return entries_[index < capacity_ ? index : index - capacity_];
  }

  std::unique_ptr<Entry[]> entries_;
  size_t capacity_;
  size_t first_ = 0;
  size_t size_ = 0;
};

}  // namespace tailrace::flush
