#include "guard/worker.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include <array>

#include "base/fork.h"
#include "base/thread.h"

namespace tailrace::guard {

int Worker::open() {
  epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  wakeup_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!epoll_ || !wakeup_) return errno;
  // Edge-triggered, so that it is never read: the program could close it and reuse its number.
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = wakeup_.get()}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, wakeup_.get(), &event) == 0 ? 0 : errno;
}

int Worker::start() {
  if (stopping_ || running_ || running_.exchange(true)) return 0;
  if (inherited_) duties_.on_restart();
  const auto enter = [](void* worker) -> void* {
    static_cast<Worker*>(worker)->run();
    return nullptr;
  };
  const Result<pthread_t> thread = start_thread("tailrace-guard", enter, this);
  running_ = thread.has_value();
  if (!thread) return thread.error();
  thread_ = *thread;
  return 0;
}

void Worker::stop() {
  stopping_ = true;
  if (!running_) return;
  const NoCancel no_cancel;
  eventfd_write(wakeup_.get(), 1);
  pthread_join(thread_, nullptr);
  running_ = false;
}

void Worker::wake() {
  const ErrnoKeeper keeper;
  const NoCancel no_cancel;
  start();
  eventfd_write(wakeup_.get(), 1);
}

void Worker::watch(int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event);
}

void Worker::unwatch(int fd) { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

void Worker::resume_in_child() {
  const ErrnoKeeper keeper;
  running_ = false;
  inherited_ = true;
  // The parent's descriptors would carry its wake-ups too. They are not closed, because the program
  // may have done that and reused their numbers.
  epoll_.release();
  wakeup_.release();
  if (open() != 0) stopping_ = true;
}

void Worker::run() {
  prctl(PR_SET_TIMERSLACK, 1);  // The default would add 50 µs to every grace period.
  for (;;) {
    take_turn();
    if (stopping_) return;
    // epoll_wait alone counts in milliseconds.
    pollfd ready{.fd = epoll_.get(), .events = POLLIN};
    const timespec timeout = to_timespec(std::max(deadline_ - Clock::now(), Duration::zero()));
    ppoll(&ready, 1, deadline_ == Time::max() ? nullptr : &timeout, nullptr);
  }
}

void Worker::take_turn() {
  const NoFork no_fork(NoFork::Kind::kOwnThread);
  std::array<epoll_event, 16> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  // The program has closed our descriptors, and the device's with them.
  if (count < 0 && errno != EINTR) stopping_ = true;
  for (int i = 0; i < count; ++i) {
    if (events[i].data.fd != wakeup_.get()) duties_.on_readable(events[i].data.fd);
  }
  deadline_ = duties_.run_due();
}

}  // namespace tailrace::guard
