#include "lab/unknown_verbs.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

namespace tailrace::lab {
namespace {

decltype(Verbs::open_device) open_device_below;
constinit std::atomic<verbs_ex_private*> default_table = nullptr;

ibv_context* open_device(ibv_device* device) {
  ibv_context* context = open_device_below(device);
  if (context != nullptr) verbs_get_ctx(context)->priv = default_table;
  return context;
}

}  // namespace

void find_default_provider_table(void* libibverbs) {
  // How every provider has made its contexts since rdma-core 17. The struct grows at its front,
  // so we leave room on both sides and look for its end.
  using Allocate = std::byte* (*)(ibv_device*, int cmd_fd, size_t bytes, void* offset, uint32_t id);
  constexpr size_t kRoom = 8192;
  const auto allocate =
      reinterpret_cast<Allocate>(dlsym(libibverbs, "_verbs_init_and_alloc_context"));
  if (allocate == nullptr) {
    dlerror();
    return;
  }
  struct : ibv_device {
    std::byte private_part[512];
  } device{};
  // It tries one ioctl, and closes the descriptor if it fails to allocate.
  const int nowhere = open("/", O_PATH | O_CLOEXEC);
  std::byte* made = allocate(&device, nowhere, kRoom, reinterpret_cast<void*>(kRoom / 2), 0);
  if (made == nullptr) return;
  close(nowhere);
  verbs_ex_private* table = nullptr;
  for (size_t end = sizeof(verbs_context); end <= kRoom && table == nullptr; end += sizeof(void*)) {
    const auto* context = reinterpret_cast<verbs_context*>(made + end) - 1;
    if (context->context.device == &device) table = context->priv;
  }
  free(made);
  verbs_ex_private* none = nullptr;
  if (!default_table.compare_exchange_strong(none, table)) free(table);
}

Verbs refuse_unknown_verbs(const Verbs& nic) {
  open_device_below = nic.open_device;
  Verbs verbs = nic;
  verbs.open_device = open_device;
  return verbs;
}

}  // namespace tailrace::lab
