#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <vector>

namespace tailrace::bench {

using Clock = std::chrono::steady_clock;

inline double ns_since(Clock::time_point start) {
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

/// Ends the program if a verb has failed: its figure would mean nothing.
void require(bool succeeded, const char* what);
double median(std::vector<double> samples);
void pin_to(int nth_allowed_cpu);
ibv_context* open_device();

/// A CQ, a buffer, and RC QPs that are each connected to themselves.
class alignas(64) Rig {
 public:
  Rig(ibv_context* context, int cq_entries);
  Rig(const Rig&) = delete;
  ~Rig();

  /// On the rig's CQ, unless others are given.
  ibv_qp* add_qp(uint32_t depth, ibv_cq* send_cq = nullptr, ibv_cq* receive_cq = nullptr);
  /// For the QPs that are added from now on.
  void add_srq(uint32_t depth);
  void destroy_qps();
  void post_receive(ibv_qp* qp);
  void post_send(ibv_qp* qp, unsigned flags = IBV_SEND_SIGNALED);
  /// Polls until it has this many completions, all with this status.
  void collect(int count, ibv_wc_status status);

  ibv_cq* cq;
  ibv_pd* pd;
  std::vector<ibv_qp*> qps;

 private:
  ibv_srq* srq_ = nullptr;
  ibv_mr* mr_;
  alignas(64) char buffer_[128] = {};
};

// The cases. Each returns one figure, in the unit that its name ends with.
double request_ns(int threads);
double host_request_ns(int batch);
double marked_requests(int rounds);
double empty_poll_ns(int qps);
double connect_us(int qps);
double qp_bytes(int depth);
double kernel_copy_mb_per_s(int bytes);
double flush_us(int requests);
double late_post_us(int rounds);
double drain_ms(int qps);
double drain_and_destroy_us(int qps);
double destroy_on_srq_us(int qps);
double destroy_unpolled_us(int qps);
double destroy_after_overrun_us(int qps);
double deregister_us(int regions);
double idle_percent(int qps);
double idle_unsignaled_percent(int qps);
double rnr_percent(int qps);
double cq_entry_bytes(int entries);
double cq_entry_resident_bytes(int entries);

}  // namespace tailrace::bench
