#pragma once

#include <atomic>

#include "common/result.h"
#include "common/verbs_table.h"
#include "fabric/kept_descriptor.h"
#include "nic/events.h"
#include "nic/profile.h"

namespace tailrace::nic {

struct Device;

/// Fixed before the first verb.
struct Settings {
  const Profile* profile = nullptr;
  const char* fabric = "";
  uint64_t seed = 0;
};
Settings& settings();

struct Context : verbs_context {
  static Context& of(ibv_context* context) {
    return *static_cast<Context*>(verbs_get_ctx(context));
  }

  /// The device for a new object. A forked child gets one of its own here.
  Result<Device*> current_device();

  std::atomic<Device*> device = nullptr;
  EventQueue events;
  fabric::KeptDescriptor command;  ///< Leads nowhere, but programs dup and stat cmd_fd.
};

struct Pd : ibv_pd {
  static Pd& of(ibv_pd* pd) { return *static_cast<Pd*>(pd); }
  std::atomic<uint32_t> users = 0;
};

/// Counts the objects of one kind against their advertised limit.
class Quota {
 public:
  bool take();
  void give_back() { --count_; }

 private:
  std::atomic<int> count_ = 0;
};

// Each part of the NIC fills in its own verbs.
void add_context_verbs(Verbs& verbs);
void add_query_verbs(Verbs& verbs);
void add_memory_verbs(Verbs& verbs);
void add_buffer_verbs(Verbs& verbs);
void add_cq_verbs(Verbs& verbs);
void add_srq_verbs(Verbs& verbs);
void add_qp_verbs(Verbs& verbs);
void add_qp_state_verbs(Verbs& verbs);
void add_address_verbs(Verbs& verbs);
void add_multicast_verbs(Verbs& verbs);

void add_query_ops(verbs_context& context);
void add_window_ops(verbs_context& context);
void add_cq_ops(verbs_context& context);
void add_cq_ex_ops(verbs_context& context);
void add_srq_ops(verbs_context& context);
void add_qp_ops(verbs_context& context);
void add_post_ops(verbs_context& context);

}  // namespace tailrace::nic
