#include "guard/async_events.h"

#include <sys/mman.h>

#include <thread>

#include "base/thread.h"

namespace tailrace::guard {
int AsyncEvents::open() {
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return errno;
  shared_.reset(new (page) std::atomic<bool>(false));
  if (const int error = queue_.open(context_->async_fd)) return error;
  queue_.port()->divert(true);
  return 0;
}

void AsyncEvents::Unmap::operator()(std::atomic<bool>* page) const { munmap(page, 1); }

void AsyncEvents::share_with_other_processes() {
  if (!shared_->exchange(true)) queue_.port()->divert(false);
}

bool AsyncEvents::pump() {
  if (*shared_) return false;
  const std::lock_guard lock(mutex_);
  read_all();
  return read_error_ == 0;
}

void AsyncEvents::read_all() {
  const ErrnoKeeper keeper;
  const NoCancel no_cancel;
  while (read_error_ == 0) {
    ibv_async_event event;
    if (below.get_async_event(context_, &event) != 0) {
      if (errno == EAGAIN || errno == EINTR) break;
      read_error_ = errno != 0 ? errno : EIO;
      observer_.observe_end();
      queue_.end();
      break;
    }
    if (SetAside* aside = aside_for(event)) {
      c_boundary([&] { aside->unobserved.push_back(event); });
    } else if (observer_.observe(event)) {
      queue_.push(event);
    }
    below.ack_async_event(&event);
  }
}

void AsyncEvents::raise(const ibv_async_event& event) {
  const ErrnoKeeper keeper;
  const std::lock_guard lock(mutex_);
  if (SetAside* aside = aside_for(event)) {
    c_boundary([&] { aside->observed.push_back(event); });
  } else {
    queue_.push(event);
  }
}

AsyncEvents::SetAside* AsyncEvents::aside_for(const ibv_async_event& event) {
  const auto found = leaving_.find(element_of(event));
  return found != leaving_.end() ? found->second : nullptr;
}

int AsyncEvents::take(ibv_async_event& event) {
  const std::lock_guard lock(mutex_);
  read_all();  // The worker may not have had its turn yet.
  if (!queue_.pop(event)) return read_error_ != 0 ? read_error_ : EAGAIN;
  if (const ibv_qp* qp = qp_of(event)) c_boundary([&] { ++unacknowledged_[qp]; });
  return 0;
}

void AsyncEvents::note_acknowledged(const ibv_qp* qp) {
  const std::lock_guard lock(mutex_);
  const auto found = unacknowledged_.find(qp);
  if (found != unacknowledged_.end() && --found->second == 0) unacknowledged_.erase(found);
}

/// It naps, because a condition variable with a waiter does not survive a fork.
void AsyncEvents::wait_for_acknowledgements(const ibv_qp* qp) {
  for (std::unique_lock lock(mutex_); unacknowledged_.contains(qp); lock.lock()) {
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

int AsyncEvents::destroy(const void* element, const std::function<int()>& command) {
  SetAside aside;
  std::unique_lock lock(mutex_);
  SetAside*& place = leaving_[element];
  aside.observed = queue_.withdraw(element);
  place = &aside;
  lock.unlock();

  const int error = c_boundary(command);
  const ErrnoKeeper keeper;
  lock.lock();
  const auto entry = leaving_.find(element);
  if (entry != leaving_.end() && entry->second == &aside) leaving_.erase(entry);
  if (error == 0) return 0;
  for (const ibv_async_event& event : aside.observed) queue_.push(event);
  for (const ibv_async_event& event : aside.unobserved) {
    if (observer_.observe(event)) queue_.push(event);
  }
  return error;
}

void AsyncEvents::welcome(const void* element) {
  const std::lock_guard lock(mutex_);
  leaving_.erase(element);
}

}  // namespace tailrace::guard
