#include "check/memory.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>

#include "check/model.h"
#include "interpose/program_hooks.h"

namespace tailrace::check {
namespace {

/// Reports the first request of `queue` that has a buffer being released, preferring one for which
/// that is an error. It is only a warning where the request may well be over: it is unsignaled, or
/// its QP has failed.
template <class Released>
void check_queue(const WorkQueue& queue, bool stopped, Kind kind, const std::string& deed,
                 Released released) {
  const Request* found = nullptr;
  for (const Request& request : queue.requests()) {
    if (std::none_of(request.buffers.begin(), request.buffers.end(), released)) continue;
    if (found == nullptr || (request.signaled && !found->signaled)) found = &request;
  }
  if (found == nullptr) return;
  const char* doubt = stopped            ? ", whose flush has not been polled"
                      : !found->signaled ? ", which is unsignaled and not yet retired"
                                         : "";
  report(
      {*doubt != '\0' ? Kind::kEarlyRelease : kind,
       fmt::format("{} under the outstanding {} {:#x}{}", deed, queue.name(), found->wr_id, doubt),
       Stack::here(), "posted", found->posted});
}

/// A null `device` means any.
template <class Released>
void check_release(const ibv_device* device, Kind kind, const std::string& deed,
                   Released released) {
  std::map<ibv_srq*, bool> srq_is_live;
  for (const auto& [real, qp] : model().qps) {
    if (device != nullptr && real->context->device != device) continue;
    check_queue(qp.sends, qp.has_failed(), kind, deed, released);
    check_queue(qp.receives, qp.has_failed(), kind, deed, released);
    srq_is_live[qp.srq] |= !qp.has_failed();
  }
  // An SRQ's receives never flush, and only a working QP can take one.
  for (const auto& [real, live] : srq_is_live) {
    const WorkQueue* queue = lookup(model().srqs, real);
    if (live && queue != nullptr) check_queue(*queue, false, kind, deed, released);
  }
}

/// Reporting unmaps memory too.
thread_local bool unmapping = false;

int checked_munmap(void* address, size_t length) {
  if (!std::exchange(unmapping, true)) {
    c_boundary([=] { check_unmapping({address, length}, "memory is unmapped"); });
    unmapping = false;
  }
  return munmap(address, length);
}

}  // namespace

void check_deregistration(const ibv_mr& region) {
  const Locked locked;
  if (!checking()) return;
  check_release(
      region.context->device, Kind::kDeregInUse, "a memory region is deregistered",
      [&](const ibv_sge& buffer) { return buffer.lkey == region.lkey && buffer.length != 0; });
}

void check_unmapping(iovec memory, const char* deed) {
  const auto start = reinterpret_cast<uintptr_t>(memory.iov_base);
  const Locked locked;
  check_release(nullptr, Kind::kUnmapInUse, deed, [=](const ibv_sge& buffer) {
    return buffer.length != 0 && buffer.addr < start + memory.iov_len &&
           start < buffer.addr + buffer.length;
  });
}

void intercept_munmap() {
  if (!checking()) return;
  static constinit std::atomic_flag done;
  // These unmap with their own locks held, and none of the program's memory.
  if (!done.test_and_set()) hook_program({{"munmap", checked_munmap}}, {"libasan", "libtsan"});
  refresh_program_hooks();
}

}  // namespace tailrace::check
