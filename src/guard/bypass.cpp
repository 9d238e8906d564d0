#include "guard/bypass.h"

#include <unordered_set>

#include "guard/context.h"

namespace tailrace::guard {
namespace {

/// Under objects_mutex.
std::unordered_set<const ibv_qp*>& counted() {
  static auto* const all = new std::unordered_set<const ibv_qp*>;
  return *all;
}

}  // namespace

void note_bypass(const ibv_qp& qp) {
  const ErrnoKeeper keeper;
  c_boundary([&] {
    CountedDevice* device = find_counted_device(qp.context->device->name);
    if (const std::lock_guard lock(objects_mutex);
        device == nullptr || !counted().insert(&qp).second) {
      return;
    }
    device->publish();
    Context* context = contexts.find(qp.context);
    ++(context != nullptr ? context->counters() : device->counters()).unguarded_qps;
  });
}

void forget_bypass(const ibv_qp& qp) {
  const std::lock_guard lock(objects_mutex);
  c_boundary([&] { counted().erase(&qp); });
}

}  // namespace tailrace::guard
