#include "interpose/event_port.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <csignal>

#include "base/thread.h"
#include "interpose/shared.h"

namespace tailrace {
namespace {

const void* key_of(int fd) { return reinterpret_cast<const void*>(intptr_t{fd} + 2); }

bool reports_a_fault(int signal) {
  return signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE || signal == SIGILL ||
         signal == SIGABRT || signal == SIGTRAP || signal == SIGSYS;
}

/// A read restarts after a handler that has SA_RESTART; poll never does, and does not say which
/// signal came. A program with any handler that lacks the flag has to expect EINTR anyway.
bool program_expects_eintr() {
  sigset_t blocked;
  pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction action {};
    if (reports_a_fault(signal) || sigismember(&blocked, signal) == 1 ||
        sigaction(signal, nullptr, &action) != 0) {
      continue;
    }
    const bool handled = (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) ||
                         (action.sa_flags & SA_RESETHAND) != 0;
    if (handled && (action.sa_flags & SA_RESTART) == 0) return true;
  }
  return false;
}

}  // namespace

Result<std::unique_ptr<EventPort>> EventPort::stand_in(int& field) {
  Descriptor epoll(epoll_create1(EPOLL_CLOEXEC));
  Descriptor pending(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!epoll || !pending) return tl::unexpected(errno);
  std::unique_ptr<EventPort> port(new EventPort(field, std::move(epoll), std::move(pending)));
  if (port->control(EPOLL_CTL_ADD, port->real_) != 0 ||
      port->control(EPOLL_CTL_ADD, port->pending_.get()) != 0 ||
      fcntl(port->real_, F_SETFL, fcntl(port->real_, F_GETFL) | O_NONBLOCK) != 0) {
    return tl::unexpected(errno);
  }
  shared().event_ports.insert(key_of(port->epoll_.get()), port.get());
  field = port->epoll_.get();
  return port;
}

int EventPort::real_descriptor(int fd) {
  while (const EventPort* port = shared().event_ports.find(key_of(fd))) fd = port->real_;
  return fd;
}

EventPort::EventPort(int& field, Descriptor epoll, Descriptor pending)
    : field_(field), epoll_(std::move(epoll)), pending_(std::move(pending)), real_(field) {}

EventPort::~EventPort() {
  field_ = real_;
  shared().event_ports.erase(key_of(epoll_.get()));
}

int EventPort::control(int operation, int fd) const {
  epoll_event event{.events = EPOLLIN};
  return epoll_ctl(epoll_.get(), operation, fd, &event);
}

void EventPort::raise() {
  const NoCancel no_cancel;
  raised_ = true;
  eventfd_write(pending_.get(), 1);
}

void EventPort::lower() {
  if (!std::exchange(raised_, false)) return;
  const NoCancel no_cancel;
  eventfd_t count = 0;
  eventfd_read(pending_.get(), &count);
}

void EventPort::divert(bool diverted) {
  if (std::exchange(diverted_, diverted) == diverted) return;
  // Removed, not masked: epoll reports a dead device's descriptor whatever the mask.
  control(diverted ? EPOLL_CTL_DEL : EPOLL_CTL_ADD, real_);
}

int EventPort::wait(int timeout_ms) const {
  const int flags = fcntl(epoll_.get(), F_GETFL);
  if (flags < 0) return errno;
  if ((flags & O_NONBLOCK) != 0) return EAGAIN;
  pollfd port{.fd = epoll_.get(), .events = POLLIN};
  for (;;) {
    const int ready = poll(&port, 1, timeout_ms);
    if (ready > 0) return (port.revents & POLLNVAL) != 0 ? EBADF : 0;
    if (ready == 0) return EAGAIN;
    const int error = errno;
    if (error != EINTR || program_expects_eintr()) return error;
  }
}

}  // namespace tailrace
