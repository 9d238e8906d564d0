#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "guard/process.h"
#include "interpose/event_queue.h"

namespace tailrace::guard {

/// A context's async events have one reader, so the guard is that reader: it learns from each,
/// acknowledges it to the provider at once, and queues it for the program among its own.
class AsyncEvents {
 public:
  class Observer {
   public:
    /// Returns whether the program gets the event. Its object is not destroyed meanwhile.
    virtual bool observe(const ibv_async_event& event) = 0;
    /// The descriptor has ended, as it does when the kernel takes the device away.
    virtual void observe_end() = 0;

   protected:
    ~Observer() = default;
  };

  AsyncEvents(ibv_context* context, Observer& observer) : context_(context), observer_(observer) {}

  /// Takes over `async_fd`. Returns 0 or an errno.
  int open();
  const EventPort& port() const { return *queue_.port(); }

  /// Reads what the device has raised. Returns whether that is worth doing again.
  bool pump();
  /// After a fork both processes have the one descriptor, and an event names an object by its
  /// address in either. So once the child uses the context, both read only when their program does.
  void share_with_other_processes();
  void raise(const ibv_async_event& event);

  /// For the program. Returns 0, EAGAIN, or the error that ended the device's events.
  int take(ibv_async_event& event);

  /// After the program has acknowledged an event of this QP.
  void note_acknowledged(const ibv_qp* qp);
  /// Inside `destroy`. libibverbs would wait for this too, but by then the guard holds locks that
  /// the thread with the event may need first.
  void wait_for_acknowledgements(const ibv_qp* qp);

  /// Runs `command`, which destroys the object. Its unread events go with it, unless that fails.
  int destroy(const void* element, const std::function<int()>& command);
  /// A new object may have the address of one whose `destroy` has yet to return.
  void welcome(const void* element);

  /// Around fork.
  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  /// The events of an object that is being destroyed.
  struct SetAside {
    std::vector<ibv_async_event> observed;
    std::vector<ibv_async_event> unobserved;
  };

  struct Unmap {
    void operator()(std::atomic<bool>* page) const;
  };

  void read_all();
  SetAside* aside_for(const ibv_async_event& event);

  ibv_context* context_;
  Observer& observer_;
  std::unique_ptr<std::atomic<bool>, Unmap> shared_;  ///< In memory that a fork does not copy.
  std::mutex mutex_;
  EventQueue<ibv_async_event> queue_;
  std::unordered_map<const void*, SetAside*> leaving_;
  std::unordered_map<const ibv_qp*, uint32_t> unacknowledged_;
  int read_error_ = 0;
};

}  // namespace tailrace::guard
