#include "guard/drain.h"

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "base/thread.h"
#include "guard/context.h"

namespace tailrace::guard {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstNap = 10us;
constexpr Duration kLongestNap = 500us;

Qp* guarded_or_null(ibv_qp* real) { return real != nullptr ? qps.find(real) : nullptr; }

void prefetch(const void* object, size_t bytes) {
  constexpr size_t kLine = 64;
  for (size_t offset = 0; offset < bytes; offset += kLine) {
    __builtin_prefetch(static_cast<const char*>(object) + offset);
  }
}

/// Thousands of QPs outgrow the cache, and a drain would then mostly wait for memory. Each step
/// reads only what the one before it fetched.
void prefetch_ahead(std::span<ibv_qp* const> rest) {
  constexpr size_t kWithProviderFields = 512;
  constexpr size_t kFirstRequests = 64;
  if (rest.size() < 4) return;
  qps.prefetch(rest[3]);
  if (rest[3] != nullptr) prefetch(rest[3], kWithProviderFields);
  if (const Qp* qp = guarded_or_null(rest[2])) prefetch(qp, sizeof(Qp));
  if (const Qp* qp = guarded_or_null(rest[1])) {
    prefetch(&qp->record(), sizeof(QpRecord) + kFirstRequests);
  }
}

int begin(ibv_qp* real) {
  if (real == nullptr) return EINVAL;
  Qp* qp = qps.find(real);
  if (qp == nullptr) {
    static std::atomic<bool> warned = false;
    if (options == nullptr && !warned.exchange(true)) {
      log("cannot drain without the guard: it is switched off, or libibverbs was linked ahead of "
          "libtailrace");
    }
    return EOPNOTSUPP;
  }
  const NoCancel no_cancel;
  const int error = qp->context().ensure_worker();
  return error != 0 ? error : qp->engine().begin_drain();
}

bool drained(Qp& qp, Queues queues) {
  const NoCancel no_cancel;
  return (queues == Queues::kReceive || qp.engine().drained(flush::Side::kSend)) &&
         (queues == Queues::kSend || qp.engine().drained(flush::Side::kReceive));
}

/// The device's flushes raise no event that is ours to take, so this polls.
bool wait_until_drained(Qp& qp, Queues queues, Time deadline) {
  for (Duration nap = kFirstNap; !drained(qp, queues); nap = std::min(2 * nap, kLongestNap)) {
    const Time now = Clock::now();
    if (now >= deadline) return false;
    std::this_thread::sleep_for(std::min(nap, deadline - now));
    qp.context().events().pump();
  }
  return true;
}

}  // namespace

int drain(std::span<ibv_qp* const> all, Queues queues, int timeout_ms) {
  const ErrnoKeeper keeper;
  const Time deadline =
      timeout_ms < 0 ? Time::max() : Clock::now() + std::chrono::milliseconds(timeout_ms);
  int first_error = 0;
  size_t finished = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    prefetch_ahead(all.subspan(i));
    const int error = begin(all[i]);
    if (first_error == 0) first_error = error;
    // Asked while the QP is still in the cache, which spares most drains a second pass.
    if (finished == i && error == 0 && drained(*qps.find(all[i]), queues)) ++finished;
  }
  for (size_t i = finished; i < all.size(); ++i) {
    prefetch_ahead(all.subspan(i));
    Qp* qp = guarded_or_null(all[i]);
    if (qp != nullptr && !wait_until_drained(*qp, queues, deadline) && first_error == 0) {
      first_error = ETIMEDOUT;
    }
  }
  return first_error;
}

}  // namespace tailrace::guard
