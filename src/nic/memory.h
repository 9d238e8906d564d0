#pragma once

#include <atomic>
#include <span>

#include "nic/packet.h"
#include "nic/qp.h"

namespace tailrace::nic {

inline constexpr uint32_t kRemoteAccess =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

/// A range of addresses, and what may be done there.
struct Span {
  /// Null unless it covers these bytes with these rights.
  char* locate(uint64_t address, uint64_t bytes, uint32_t domain, uint32_t rights) const {
    const uint64_t offset = address - start;
    const bool allowed =
        pd == domain && (access & rights) == rights && offset <= length && bytes <= length - offset;
    return allowed ? reinterpret_cast<char*>(base + offset) : nullptr;
  }

  uint32_t pd = 0;
  uint32_t access = 0;
  uint64_t start = 0;  ///< As requests address it.
  uint64_t length = 0;
  uintptr_t base = 0;
};

struct Window;

/// What a key names: a memory region or a window. A key is the slot's index and an 8-bit tag.
struct KeySlot {
  std::atomic<uint32_t> region_key = 0;  ///< 0 unless it is a region; `span` is fixed meanwhile.
  uint32_t index = 0;
  /// Bit n: a QP whose index is n modulo 64 has used the region. Deregistration waits for those.
  std::atomic<uint64_t> users = 0;
  Span span;

  uint8_t tag = 0;
  uint32_t bound_windows = 0;  ///< Under the device's window lock,
  Window* window = nullptr;    ///< as is this.
  ibv_context* context = nullptr;
  fabric::RegionGrant* grant = nullptr;
  KeySlot* next_free = nullptr;

  uint32_t next_key() {
    tag = tag == UINT8_MAX ? 1 : tag + 1;
    return index << 8 | tag;
  }
};

inline uint32_t index_of_key(uint32_t key) { return key >> 8; }

/// The words of the grants by which peers copy directly.
inline fabric::RegionGrant::Words to_words(uint32_t key, const Span& span) {
  return {key, uint64_t{span.pd} << 32 | span.access, span.start, span.length, span.base};
}
inline Span span_of(const fabric::RegionGrant::Words& words) {
  return {static_cast<uint32_t>(words[1] >> 32), static_cast<uint32_t>(words[1]), words[2],
          words[3], words[4]};
}
inline fabric::QueueGrant::Words to_words(uint32_t peer_number, uint64_t peer_token, uint32_t pd,
                                          uint32_t access) {
  return {peer_token << 32 | peer_number, uint64_t{pd} << 32 | access};
}

ibv_mr* register_region(ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access);

/// Once the slot's key is dead: returns when no QP, nor a peer that it lent to, copies under it.
void wait_for_users(Device& device, KeySlot& slot);
void release_regions(Device& device, ibv_context* context);

// Each of these needs one of the QP's locks.
char* locate_in_window(Qp& qp, uint32_t key, uint64_t address, uint64_t bytes, uint32_t rights);
bool bind_window(Qp& qp, const Send& request);
bool invalidate_window(Qp& qp, uint32_t key, bool remote);
/// Waits for responders that are copying through the window. Needs a requester's lock alone.
void wait_for_window_users(Device& device, uint32_t index);

/// Checks a request to bind when it is posted, and fills in its part of `send`.
int prepare_binding(Send& send, ibv_mw* window, uint32_t key, const ibv_mw_bind_info& info);

}  // namespace tailrace::nic
