#include "guard/async_events.h"

#include <sys/mman.h>

#include <algorithm>

#include "common/log.h"
#include "common/thread.h"

namespace tailrace::guard {
namespace {

/// A program that never reads its events must not grow without limit.
constexpr size_t kMaxQueued = size_t{1} << 20;

template <class Visit>
auto visit_element(const ibv_async_event& event, Visit visit) -> decltype(visit(event.element.qp)) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      return visit(event.element.cq);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
      return visit(event.element.qp);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return visit(event.element.srq);
    case IBV_EVENT_WQ_FATAL:
      return visit(event.element.wq);
    default:
      return nullptr;
  }
}

/// Null for an event of a port or the device.
const void* element_of(const ibv_async_event& event) {
  return visit_element(event, [](const auto* element) -> const void* { return element; });
}

uint32_t& acknowledged_of(ibv_cq& cq) { return cq.async_events_completed; }
uint32_t& acknowledged_of(auto& element) { return element.events_completed; }

}  // namespace

int AsyncEvents::open() {
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return errno;
  shared_.reset(new (page) std::atomic<bool>(false));
  auto port = EventPort::stand_in(context_->async_fd);
  if (!port) return port.error();
  port_ = std::move(*port);
  port_->divert(true);
  return 0;
}

void AsyncEvents::Unmap::operator()(std::atomic<bool>* page) const { munmap(page, 1); }

void AsyncEvents::share_with_other_processes() {
  if (!shared_->exchange(true)) port_->divert(false);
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
      observer_.observe({.event_type = IBV_EVENT_DEVICE_FATAL});
      port_->raise();
      break;
    }
    if (SetAside* aside = aside_for(event)) {
      c_boundary([&] { aside->unobserved.push_back(event); });
    } else if (observer_.observe(event)) {
      enqueue(event);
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
    enqueue(event);
  }
}

AsyncEvents::SetAside* AsyncEvents::aside_for(const ibv_async_event& event) {
  const auto found = leaving_.find(element_of(event));
  return found != leaving_.end() ? found->second : nullptr;
}

void AsyncEvents::enqueue(const ibv_async_event& event) {
  if (queue_.full() && queue_.capacity() < kMaxQueued) {
    c_boundary([this] { queue_.set_capacity(2 * queue_.capacity()); });
  }
  if (queue_.full()) {
    static std::atomic<bool> warned = false;
    if (!warned.exchange(true))
      log("{} async events are unread; dropping the oldest", queue_.size());
  }
  queue_.push_back(event);
  port_->raise();
}

void AsyncEvents::settle_port() {
  if (queue_.empty() && read_error_ == 0) port_->lower();
}

int AsyncEvents::take(ibv_async_event& event) {
  const std::lock_guard lock(mutex_);
  read_all();  // The worker may not have had its turn yet.
  if (queue_.empty()) return read_error_ != 0 ? read_error_ : EAGAIN;
  event = queue_.front();
  visit_element(event, [](auto* element) {
    return expect_acknowledgement(*element, acknowledged_of(*element)), nullptr;
  });
  queue_.pop_front();
  settle_port();
  return 0;
}

int AsyncEvents::destroy(const void* element, const std::function<int()>& command) {
  const auto is_its = [=](const ibv_async_event& event) { return element_of(event) == element; };
  SetAside aside;
  std::unique_lock lock(mutex_);
  std::ranges::copy_if(queue_, std::back_inserter(aside.observed), is_its);
  leaving_[element] = &aside;
  queue_.erase(std::remove_if(queue_.begin(), queue_.end(), is_its), queue_.end());
  settle_port();
  lock.unlock();

  const int error = c_boundary(command);
  const ErrnoKeeper keeper;
  lock.lock();
  const auto entry = leaving_.find(element);
  if (entry != leaving_.end() && entry->second == &aside) leaving_.erase(entry);
  if (error == 0) return 0;
  for (const ibv_async_event& event : aside.observed) enqueue(event);
  for (const ibv_async_event& event : aside.unobserved) {
    if (observer_.observe(event)) enqueue(event);
  }
  return error;
}

void AsyncEvents::welcome(const void* element) {
  const std::lock_guard lock(mutex_);
  leaving_.erase(element);
}

}  // namespace tailrace::guard
