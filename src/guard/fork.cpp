// The guard's part in a fork. No worker is at work then, nor any verb that sleeps: see
// base/fork.h.

#include "base/fork.h"

#include "guard/context.h"
#include "guard/hooks.h"

namespace tailrace::guard {
namespace {

void before_fork() {
  for (Context& context : open_contexts()) context.events().lock();
  objects_mutex.lock();
  for (Context& context : open_contexts()) context.lock_queues();
}

void in_parent() {
  for (Context& context : open_contexts()) context.unlock_queues();
  objects_mutex.unlock();
  for (Context& context : open_contexts()) context.events().unlock();
}

void in_child() {
  for (Context& context : open_contexts()) context.part_from_parent();
  in_parent();
}

}  // namespace

OpenContexts& open_contexts() {
  static auto* const all = new OpenContexts;
  return *all;
}

void hook_fork() {
  prepare_status_file();
  open_contexts();
  on_fork(ForkRank::kGuard, {before_fork, in_parent, in_child});
}

void Context::lock_queues() {
  for (Channel& channel : channels_) channel.lock();
  scheduler_.lock();
}

void Context::unlock_queues() {
  scheduler_.unlock();
  for (Channel& channel : channels_) channel.unlock();
}

/// Posts and polls go on during a fork, since a queue is of little use to the child. It may still
/// destroy one, so their locks must not stay held.
void Context::part_from_parent() {
  scheduler_.forget_all_locked();
  for (Channel& channel : channels_) channel.part_from_parent_locked();
  for (Cq& cq : cqs_) cq.break_locks();
  for (Qp& qp : qps_) qp.engine().break_locks();
  for (Srq& srq : srqs_) {
    srq.member.reset_after_fork();
    srq.pass.reset_after_fork();
  }
  report_timer_.restart_in_child();
  worker_.resume_in_child();
}

}  // namespace tailrace::guard
