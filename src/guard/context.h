#pragma once

#include <thread>

#include "flush/scheduler.h"
#include "guard/async_events.h"
#include "guard/channel.h"
#include "guard/cq.h"
#include "guard/drivers.h"
#include "guard/qp.h"
#include "guard/srq.h"
#include "guard/worker.h"
#include "status/report_timer.h"

namespace tailrace::guard {

/// The guard's side of an open device: its policy, its worker, and the objects made from it.
class Context final : private flush::Host, private Worker::Duties, private AsyncEvents::Observer {
 public:
  /// Registers the context and starts its worker. Throws std::bad_alloc.
  static Result<std::unique_ptr<Context>> open(ibv_context* real, const Driver& driver,
                                               CountedDevice& counted);
  /// Drops what the program leaked, and gives the provider its descriptors back.
  ~Context();

  const Driver& driver() const { return driver_; }
  ContextSlots& provider() { return provider_; }
  flush::Scheduler& scheduler() { return scheduler_; }
  const flush::Scheduler& scheduler() const { return scheduler_; }
  AsyncEvents& events() { return events_; }
  /// For a caller that is about to count something, which the worker will then report.
  Counters& counters() override;

  /// A forked child that goes on using the context needs a worker of its own. 0, or an errno.
  int ensure_worker() { return worker_.start(); }

  /// Null, with errno set, on failure.
  ibv_comp_channel* create_channel();
  int destroy_channel(Channel& channel);

  /// The context owns an object from `add` until `remove`. Adding throws std::bad_alloc.
  void add(std::unique_ptr<Cq> cq);
  void add(std::unique_ptr<Qp> qp);
  std::unique_ptr<Cq> remove(Cq& cq);
  std::unique_ptr<Qp> remove(Qp& qp);
  std::unique_ptr<Srq> remove(Srq& srq);
  /// Adds it at its first use. Throws std::bad_alloc.
  Srq& srq_of(ibv_srq* real);

  // fork.cpp
  void lock_queues();
  void unlock_queues();
  void part_from_parent();

  flush::ListHook process_hook;
  /// The provider has been let off locking whatever is made in some parent domain.
  std::atomic<bool> has_thread_domain = false;

 private:
  Context(ibv_context* real, const Driver& driver, CountedDevice& counted);
  std::unique_ptr<Channel> remove(Channel& channel);

  Time now() override { return Clock::now(); }
  void sleep(Duration time) override { std::this_thread::sleep_for(time); }
  void wake_worker() override { worker_.wake(); }
  void warn_of_late_success(uint32_t qp_num) override;
  void warn_of_unstoppable(uint32_t qp_num, int error) override;
  void on_restart() override { events_.share_with_other_processes(); }
  void on_readable(int fd) override;
  Time run_due() override;
  bool observe(const ibv_async_event& event) override;
  void observe_end() override { note_death(flush::DeviceHealth::kGone); }
  void note_death(flush::DeviceHealth health);

  ibv_context* real_;
  ContextSlots provider_;
  const Driver driver_;
  CountedDevice& counted_;
  ReportTimer report_timer_;
  flush::Scheduler scheduler_;

  AsyncEvents events_;
  Worker worker_;
  std::atomic<uint32_t> last_late_qp_ = 0;

  // Under objects_mutex.
  flush::List<Channel, &Channel::context_hook> channels_;
  std::unordered_map<int, Channel*> channel_by_descriptor_;
  flush::List<Cq, &Cq::context_hook> cqs_;
  flush::List<Qp, &Qp::context_hook> qps_;
  flush::List<Srq, &Srq::context_hook> srqs_;
};

/// Changed under objects_mutex and NoFork.
using OpenContexts = flush::List<Context, &Context::process_hook>;
OpenContexts& open_contexts();

}  // namespace tailrace::guard
