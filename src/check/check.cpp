// Assembles the layer, and watches the making and destroying of every kind of object.

#include "check/check.h"

#include "base/fork.h"
#include "check/events.h"
#include "check/lifetimes.h"
#include "check/memory.h"
#include "check/model.h"
#include "check/requests.h"

namespace tailrace::check {
namespace {

/// The verbs under the tests for destroyed objects, and those under the bookkeeping.
Verbs bookkept;
Verbs inner;

// clang-format off
template <class T> constexpr const char* kNoun = nullptr;
template <> constexpr const char* kNoun<ibv_context*> = "device context";
template <> constexpr const char* kNoun<ibv_pd*> = "protection domain";
template <> constexpr const char* kNoun<ibv_mr*> = "memory region";
template <> constexpr const char* kNoun<ibv_comp_channel*> = "completion channel";
template <> constexpr const char* kNoun<ibv_ah*> = "address handle";
template <> constexpr const char* kNoun<ibv_cq*> = "CQ";
template <> constexpr const char* kNoun<ibv_srq*> = "SRQ";
template <> constexpr const char* kNoun<ibv_qp*> = "QP";
template <> constexpr const char* kNoun<ibv_buf*> = "buffer";
template <> constexpr const char* kNoun<ibv_dmah*> = "DMA handle";
template <> constexpr const char* kNoun<ibv_comp_cntr*> = "completion counter";
// clang-format on

template <class Argument>
bool is_destroyed(Argument argument, const char* verb) {
  if constexpr (kNoun<Argument> != nullptr) return is_used_after_destroy(argument, verb);
  return false;
}

template <auto Slot>
const char* symbol_of = nullptr;

/// A call with a destroyed object fails, instead of crashing before the finding is out.
template <auto Slot, class Result, class... Arguments>
void refuse_destroyed(Result (*&slot)(Arguments...), const char* symbol) {
  if constexpr (((kNoun<Arguments> != nullptr) || ...)) {
    if (slot == nullptr) return;
    symbol_of<Slot> = symbol;
    slot = [](Arguments... arguments) {
      return (is_destroyed(arguments, symbol_of<Slot>) || ...) ? fail_verb<Slot, Result>(EINVAL)
                                                               : (bookkept.*Slot)(arguments...);
    };
  }
}

template <auto Slot, class Result, class... Arguments>
void note_creations(Result (*&slot)(Arguments...)) {
  if (slot == nullptr) return;
  slot = [](Arguments... arguments) {
    const Result object = (inner.*Slot)(arguments...);
    note_created(object, kNoun<Result>);
    if constexpr (std::is_same_v<Result, ibv_mr*>) {
      if (object != nullptr) Locked()->dead_keys.erase({object->context->device, object->lkey});
    }
    return object;
  };
}

template <auto Slot, class T>
void note_destructions(int (*&slot)(T*)) {
  if (slot == nullptr) return;
  slot = [](T* object) {
    settle_events(object, symbol_of<Slot>);
    return destroy_and_remember(object, [=] { return (inner.*Slot)(object); });
  };
}

int dereg_mr(ibv_mr* region) {
  constexpr size_t kMaxDeadKeys = 65536;
  check_deregistration(*region);
  const Key key{region->context->device, region->lkey};
  const Stack here = Stack::here();
  if (const Locked locked; checking()) {
    if (locked->dead_keys.size() == kMaxDeadKeys) locked->dead_keys.clear();
    locked->dead_keys[key] = here;  // First: once it is free, another thread may be given the key.
  }
  const int error = destroy_and_remember(region, [=] { return inner.dereg_mr(region); });
  if (error != 0) Locked()->dead_keys.erase(key);
  return error;
}

int rereg_mr(ibv_mr* region, int flags, ibv_pd* pd, void* address, size_t length, int access) {
  const int error = inner.rereg_mr(region, flags, pd, address, length, access);
  Locked()->dead_keys.erase({region->context->device, region->lkey});
  return error;
}

void* alloc_buf(ibv_pd* pd, size_t size, ibv_buf** buffer) {
  void* memory = inner.alloc_buf(pd, size, buffer);
  if (memory == nullptr) return nullptr;
  note_created(*buffer, kNoun<ibv_buf*>);
  Locked()->buffers[*buffer] = {memory, size};
  return memory;
}

void free_buf(ibv_buf* buffer) {
  if (const Locked locked; const auto freed = locked->buffers.extract(buffer)) {
    check_unmapping(freed.mapped(), "a buffer is freed");
  }
  destroy_and_remember(buffer, [=] { return inner.free_buf(buffer), 0; });
}

template <auto... Slots>
void note_all_creations(Verbs& verbs) {
  (note_creations<Slots>(verbs.*Slots), ...);
}

template <auto... Slots>
void note_all_destructions(Verbs& verbs) {
  (note_destructions<Slots>(verbs.*Slots), ...);
}

/// A program that gives up need not tidy up, and its own last words matter more.
bool exits_with_failure = false;

[[gnu::destructor]] void report_leaks_at_exit() {
  if (checking() && !exits_with_failure) c_boundary(report_leaks);
}

/// The parent's requests are not the child's, whatever it unmaps.
void restart_model_in_child() {
  new (&model().mutex) std::recursive_mutex;
  model().qps.clear();
  model().cqs.clear();
  model().srqs.clear();
}

}  // namespace

void report_for_device(Kind kind, ibv_qp* qp, const std::string& sentence) {
  if (qp == nullptr) return report({kind, sentence, Stack::here()});
  const Locked locked;
  if (const Qp* known = lookup(locked->qps, qp)) report({kind, sentence, known->connected});
}

Explained<Verbs> wrap(const Verbs& below, const Options& options) {
  if (const Explained<void> started = start_findings(options); !started)
    return tl::unexpected(started.error());
  model().publishes = !options.guard;
  if (model().publishes) prepare_status_file();  // Otherwise the file is the guard's.
  on_fork(ForkRank::kCheck,
          {[] { model().mutex.lock(); }, [] { model().mutex.unlock(); }, restart_model_in_child});

  Verbs verbs = follow_requests(below);
  follow_events(verbs);
  if (!checking()) return verbs;

  on_exit([](int status, void*) { exits_with_failure = status != 0; }, nullptr);
  inner = verbs;
  note_all_creations<&Verbs::open_device, &Verbs::import_device, &Verbs::alloc_pd,
                     &Verbs::import_pd, &Verbs::reg_mr, &Verbs::reg_mr_iova, &Verbs::reg_mr_iova2,
                     &Verbs::reg_dmabuf_mr, &Verbs::reg_mr_ex, &Verbs::reg_buf_mr,
                     &Verbs::alloc_dmah, &Verbs::create_comp_cntr, &Verbs::import_mr,
                     &Verbs::create_comp_channel, &Verbs::create_ah, &Verbs::create_ah_from_wc>(
      verbs);
  note_all_destructions<&Verbs::close_device, &Verbs::dealloc_pd, &Verbs::destroy_comp_channel,
                        &Verbs::destroy_ah, &Verbs::destroy_cq, &Verbs::destroy_srq,
                        &Verbs::destroy_qp, &Verbs::dealloc_dmah, &Verbs::destroy_comp_cntr>(verbs);
  verbs.dereg_mr = dereg_mr;
  verbs.rereg_mr = rereg_mr;
  verbs.alloc_buf = alloc_buf;
  verbs.free_buf = free_buf;

  bookkept = verbs;
#define TAILRACE_REFUSE(result, slot, symbol, version, parameters, arguments) \
  refuse_destroyed<&Verbs::slot>(verbs.slot, #symbol);
  TAILRACE_VERBS(TAILRACE_REFUSE)
#undef TAILRACE_REFUSE
  return verbs;
}

}  // namespace tailrace::check
