#include "check/lifetimes.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <malloc.h>

#include "check/model.h"
#include "interpose/import_hook.h"

namespace tailrace::check {
namespace {

constexpr size_t kRemembered = 4096;

struct Grave {
  const void* object;
  void* block;  ///< Kept from `free`, so that its address is not reused; null if that failed.
};

std::deque<Grave>& graves() {
  static auto* const oldest_first = new std::deque<Grave>;
  return *oldest_first;
}

/// Our own import of it may be hooked.
auto real_free() {
  static constinit std::atomic<void*> found = nullptr;
  if (found == nullptr) found = dlsym(RTLD_DEFAULT, "free");
  return reinterpret_cast<decltype(&free)>(found.load());
}

thread_local Grave* digging = nullptr;

void free_or_keep(void* block) {
  const auto start = reinterpret_cast<uintptr_t>(block);
  if (digging != nullptr && digging->block == nullptr &&
      reinterpret_cast<uintptr_t>(digging->object) - start < malloc_usable_size(block)) {
    digging->block = block;
  } else {
    real_free()(block);
  }
}

void forget_oldest_grave() {
  const Grave grave = graves().front();
  graves().pop_front();
  const Object* object = lookup(model().objects, grave.object);
  if (object != nullptr && object->destroyed) model().objects.erase(grave.object);
  if (grave.block != nullptr) real_free()(grave.block);
}

}  // namespace

void note_created(const void* object, const char* noun) {
  if (object == nullptr) return;
  const Stack here = Stack::here();
  const Locked locked;
  static uint64_t made = 0;
  locked->objects[object] = {noun, here, getpid(), ++made};
}

bool is_used_after_destroy(const void* object, const char* verb) {
  const Locked locked;
  const Object* found = lookup(locked->objects, object);
  if (!checking() || found == nullptr || !found->destroyed) return false;
  report({Kind::kUseAfterDestroy, fmt::format("{} is given a destroyed {}", verb, found->noun),
          Stack::here(), "destroyed", *found->destroyed});
  return true;
}

int destroy_and_remember(const void* object, const std::function<int()>& destroy) {
  const Stack here = Stack::here();
  uint64_t serial = 0;
  if (const Locked locked; Object* found = lookup(locked->objects, object)) {
    if (found->destroying) {
      report({Kind::kUseAfterDestroy, fmt::format("two threads destroy one {}", found->noun), here,
              "destroyed", *found->destroying});
      return fail_with<int>(EINVAL);
    }
    found->destroying = here;
    serial = found->serial;
  }
  Grave grave{object, nullptr};
  digging = &grave;
  const int error = destroy();
  digging = nullptr;

  // Marked only now: other threads may use it while the destroy waits for them, or if it fails.
  const Locked locked;
  Object* found = lookup(locked->objects, object);
  if (found != nullptr && found->serial == serial) {
    found->destroying.reset();
    if (error == 0) found->destroyed = here;
  }
  if (error != 0) return error;
  graves().push_back(grave);
  if (graves().size() > kRemembered) forget_oldest_grave();
  return 0;
}

void intercept_free(const ibv_context& device) {
  Dl_info provider{};
  if (!checking() || dladdr(reinterpret_cast<void*>(device.ops.poll_cq), &provider) == 0) return;
  real_free();  // Now, since looking it up may free something.
  const std::string_view path = provider.dli_fname;
  for (const std::string_view library :
       {path.substr(path.rfind('/') + 1), std::string_view("libibverbs")}) {
    hook_import(library, "free", reinterpret_cast<void*>(free_or_keep));
  }
}

void report_leaks() {
  const Locked locked;
  std::map<std::pair<Stack, std::string_view>, size_t> leaks;
  for (const auto& [address, object] : locked->objects) {
    const std::string_view noun = object.noun;
    // librdmacm keeps these two for as long as the process lives.
    const bool cached =
        (noun == "device context" || noun == "protection domain") && object.created.is_librdmacm();
    if (!object.destroyed && object.creator == getpid() && !cached) ++leaks[{object.created, noun}];
  }
  for (const auto& [leak, count] : leaks) {
    report({Kind::kLeak,
            fmt::format("{} {}{} made here still exist{} at exit", count, leak.second,
                        count > 1 ? "s" : "", count > 1 ? "" : "s"),
            leak.first});
  }
}

}  // namespace tailrace::check
