#include "interpose/event_queue.h"

#include <algorithm>
#include <atomic>

#include "base/log.h"

namespace tailrace {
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

uint32_t& acknowledged_of(ibv_cq& cq) { return cq.async_events_completed; }
uint32_t& acknowledged_of(auto& element) { return element.events_completed; }

void count_down(pthread_mutex_t& mutex, uint32_t& acknowledged) {
  pthread_mutex_lock(&mutex);
  --acknowledged;
  pthread_mutex_unlock(&mutex);
}

}  // namespace

const void* element_of(const ibv_async_event& event) {
  return visit_element(event, [](const auto* element) -> const void* { return element; });
}

void expect_acknowledgement(const ibv_async_event& event) {
  visit_element(event, [](auto* element) {
    return count_down(element->mutex, acknowledged_of(*element)), nullptr;
  });
}

void expect_acknowledgement(ibv_cq* completion_event) {
  count_down(completion_event->mutex, completion_event->comp_events_completed);
}

template <class Event>
int EventQueue<Event>::open(int& field) {
  auto port = EventPort::stand_in(field);
  if (!port) return port.error();
  port_ = std::move(*port);
  return 0;
}

template <class Event>
void EventQueue<Event>::push(const Event& event) {
  if (!port_) return;
  if (events_.full() && events_.capacity() < kMaxQueued) {
    c_boundary([this] { events_.set_capacity(2 * events_.capacity()); });
  }
  if (events_.full()) {
    static std::atomic<bool> warned = false;
    if (!warned.exchange(true))
      log("{} async events are unread; dropping the oldest", events_.size());
  }
  events_.push_back(event);
  port_->raise();
}

template <class Event>
bool EventQueue<Event>::pop(Event& event) {
  if (events_.empty()) return false;
  event = events_.front();
  expect_acknowledgement(event);
  events_.pop_front();
  settle();
  return true;
}

template <class Event>
std::vector<Event> EventQueue<Event>::withdraw(const void* element) {
  const auto is_its = [=](const Event& event) { return element_of(event) == element; };
  std::vector<Event> withdrawn;
  std::ranges::copy_if(events_, std::back_inserter(withdrawn), is_its);
  if (withdrawn.empty()) return withdrawn;
  events_.erase(std::remove_if(events_.begin(), events_.end(), is_its), events_.end());
  settle();
  return withdrawn;
}

template <class Event>
void EventQueue<Event>::end() {
  ended_ = true;
  port_->raise();
}

template <class Event>
void EventQueue<Event>::settle() {
  if (events_.empty() && !ended_) port_->lower();
}

template class EventQueue<ibv_async_event>;
template class EventQueue<ibv_cq*>;

}  // namespace tailrace
