// A program that loads libibverbs by name would look its functions up there, past the preload. It
// gets the library that it asked for, and its lookups of verbs there are answered with ours.
//
// The loader tells from the return address whose search path and scope to use, so what goes to it
// unchanged goes by a tail call. The build optimises this file, without sanitizers, for that
// reason.

#include <dlfcn.h>

#include "common/import_hook.h"
#include "shim/exports.h"
#include "shim/libraries.h"

namespace tailrace::shim {
namespace {

[[gnu::noinline]] void* stand_in_for(void* handle, const char* name, const char* version) {
  if (handle == RTLD_DEFAULT || handle == RTLD_NEXT) return nullptr;
  void* ours = find_export(name, version != nullptr ? version : "");
  if (ours == nullptr) return nullptr;
  void* theirs = version != nullptr ? dlvsym(handle, name, version) : dlsym(handle, name);
  Dl_info owner;
  const bool stock =
      theirs != nullptr && dladdr(theirs, &owner) != 0 && is_library(owner.dli_fname, "libibverbs");
  return stock ? ours : nullptr;
}

void* hooked_dlsym(void* handle, const char* name) {
  if (void* ours = stand_in_for(handle, name, nullptr)) return ours;
  return dlsym(handle, name);
}

void* hooked_dlvsym(void* handle, const char* name, const char* version) {
  if (void* ours = stand_in_for(handle, name, version)) return ours;
  return dlvsym(handle, name, version);
}

[[gnu::noinline]] void prepare_for(const char* path) {
  if (path == nullptr) return;
  // A handle also finds what its library depends on.
  for (const char* name : {"libibverbs", "librdmacm", "libmlx4", "libmlx5", "libefa"}) {
    if (!is_library(path, name)) continue;
    hook_import(kOtherLibraries, "dlsym", reinterpret_cast<void*>(hooked_dlsym));
    hook_import(kOtherLibraries, "dlvsym", reinterpret_cast<void*>(hooked_dlvsym));
  }
}

}  // namespace
}  // namespace tailrace::shim

extern "C" __attribute__((visibility("default"))) void* dlopen(const char* path,
                                                               int flags) noexcept {
  tailrace::shim::prepare_for(path);
  return tailrace::shim::next_dlopen()(path, flags);
}
