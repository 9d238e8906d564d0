#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <chrono>
#include <random>
#include <string>
#include <vector>

namespace tailrace::differential {

/// Prints one observation. What is left of the arrow depends only on the seed and on earlier ones.
void observe(const std::string& action, const std::string& result);
std::string errno_name(int error);

/// How long the walk waits for the device to do something.
inline constexpr std::chrono::seconds kLongestWait{3};

/// A QP with a CQ for each queue, and its memory.
struct End {
  static constexpr size_t kBytes = 16384;
  static constexpr uint32_t kDepth = 7;  // rxe's rings hold one less than a power of two.

  alignas(8) std::array<uint8_t, kBytes> memory;
  const char* name;
  ibv_mr* mr;
  ibv_mr* local_mr;  ///< The same memory, with no remote access.
  ibv_cq* send_cq;
  ibv_cq* recv_cq;
  ibv_qp* qp;
  std::vector<ibv_wc> sends;
  std::vector<ibv_wc> receives;
  size_t receives_posted = 0;

  uintptr_t address(size_t offset) const { return reinterpret_cast<uintptr_t>(&memory[offset]); }
  /// In SQD, it first waits for the SQ to drain.
  ibv_qp_state state() const;
  void poll();
};

/// The objects of one episode: two QPs of one type, on one device.
class Lab {
 public:
  Lab(ibv_context* context, int gid_index, ibv_qp_type type, uint32_t seed);
  Lab(const Lab&) = delete;
  ~Lab();

  uint32_t below(uint32_t limit) { return random_() % limit; }
  End& other(const End& end) { return &end == &ends[0] ? ends[1] : ends[0]; }

  /// Valid values for every attribute.
  ibv_qp_attr attributes(End& end, ibv_qp_state state);
  /// What the transition into `state` requires on the way up.
  int required_mask(ibv_qp_state state) const;
  void bring_up(End& end);
  /// Observes each queue's completions, and a hash of each end's memory.
  void observe_outcome();

  ibv_context* const context;
  const ibv_qp_type type;
  ibv_pd* pd;
  ibv_ah* ah;
  std::array<End, 2> ends;

 private:
  ibv_ah_attr route_{};
  std::mt19937 random_;
};

inline constexpr uint32_t kQkey = 0x1111;

// The kinds of episode.
void walk_states(Lab& lab);
void walk_traffic(Lab& lab);
void walk_objects(Lab& lab);

}  // namespace tailrace::differential
