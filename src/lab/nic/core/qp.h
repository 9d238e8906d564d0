#pragma once

#include <array>
#include <boost/intrusive/set_hook.hpp>

#include <optional>
#include "base/clock.h"
#include "base/spin_lock.h"
#include "lab/nic/core/late_sends.h"
#include "lab/nic/core/overtaking.h"
#include "lab/nic/core/requester_state.h"
#include "lab/nic/core/segment.h"
#include "lab/nic/core/transport.h"
#include "lab/nic/core/work_queue.h"

namespace tailrace::nic {

struct Device;

/// A shared receive queue.
struct alignas(64) Srq {
  /// Moves the oldest receive to a QP's own queue. False if there is none.
  bool lend(WorkQueue<Receive>& borrower);

  Device* device = nullptr;
  uint32_t pd = 0;
  SpinLock lock;
  WorkQueue<Receive> queue;
  uint32_t limit = 0;
  EventQueue* async_events = nullptr;
  EventSource limit_event;
  EventSource error_event;
};

/// The part of a QP that the verbs layer owns. It is freed when the QP is destroyed, whereas the Qp
/// stays in the device's table for reuse.
struct QpContext {
  static constexpr std::array kEventTypes = {IBV_EVENT_QP_FATAL,      IBV_EVENT_QP_REQ_ERR,
                                             IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_COMM_EST,
                                             IBV_EVENT_SQ_DRAINED,    IBV_EVENT_QP_LAST_WQE_REACHED,
                                             IBV_EVENT_PATH_MIG,      IBV_EVENT_PATH_MIG_ERR};

  ibv_qp* handle() const { return events[0].event.element.qp; }

  const void* owner = nullptr;  ///< See Device::release.
  /// Points to ibv_qp::state, the state that the program last set or queried. An emulated provider
  /// acts on this state and not on the true one, as a real provider does.
  ibv_qp_state* known_state = nullptr;
  bool iwarp = false;
  ibv_qp_attr attr{};
  std::atomic<uint32_t> groups = 0;
  EventQueue* async_events = nullptr;
  std::array<EventSource, kEventTypes.size()> events;
};

/// The sending half of a QP.
struct Requester {
  /// The requests before this position may be started.
  uint32_t end_of_ready() const {
    return overtaking.is_active() ? overtaking.limit() : queue.posted - held.count;
  }

  SpinLock lock;
  bool signal_all = false;  ///< The QP was created with sq_sig_all.
  PathTerms terms{};
  uint32_t max_inline = 0;
  uint32_t opcodes = 0;  ///< One bit for each ibv_wr_opcode that the QP accepts.
  WorkQueue<Send> queue;
  /// The slots of the WRs before this position are covered by a CQE, and polling it frees them. The
  /// next CQE frees the slots from here up to its own WR.
  uint32_t reported = 0;
  /// How many of the WRs just before `queue.done` have been executed but have lost their ACK. They
  /// complete when a later ACK arrives.
  uint32_t unacknowledged = 0;
  /// Set by a fault rule or by --worst-case: no ACK arrives for the WR at this position, or for any
  /// later one.
  std::optional<uint32_t> deaf_from;
  uint32_t reads = 0;         ///< How many READs and atomics have been posted.
  uint32_t fenced_reads = 0;  ///< How many of `reads` were posted before the last fence.
  SendCursor cursor;
  RequesterState state;
  Retries retries;
  SendDrain drain;
  Cq* cq = nullptr;
  Cq::Source source;
  // With --worst-case.
  Overtaking overtaking;
  HeldSends held;
};

/// The receiving half of a QP.
struct Responder {
  SpinLock lock;
  bool established = false;
  bool flushed = false;
  PathTerms terms{};
  uint32_t access = 0;
  uint32_t pd = 0;  ///< The PD of the receives' lkeys: the SRQ's if there is one, or else the QP's.
  uint32_t received = 0;  ///< How many bytes of the current SEND have been placed.
  /// Unless null, the next post of a receive calls this once, under the lock.
  void (*on_next_receive)(Qp& qp) = nullptr;

  WorkQueue<Receive> queue;  ///< With an SRQ, it holds the one receive being filled.
  Srq* srq = nullptr;
  Cq* cq = nullptr;
  Time defer_until{};
  Time stop_at{};  ///< With Defects::slow_stop, a QP in ERR goes on receiving until this time.
  uint32_t relaxed_writes = 0;
  Cq::Source source;
};

/// A queue pair. The requester's lock is taken before any responder's lock, its own or its
/// peer's. The fields outside the two halves change only under both locks, except that a
/// responder alone may move `state` to ERR.
struct alignas(64) Qp {
  ibv_qp_state current_state() const { return state.load(std::memory_order_relaxed); }
  /// Needs the requester's lock.
  bool is_draining() const {
    return current_state() == IBV_QPS_SQD && requester.drain.phase != SendDrain::kNone;
  }
  void raise(ibv_event_type type) const;

  std::atomic<ibv_qp_state> state = IBV_QPS_RESET;
  ibv_qp_type type = IBV_QPT_RC;
  uint32_t index = 0;
  uint32_t number = 0;
  uint32_t pd = 0;
  uint32_t peer_number = 0;
  Route route{};  ///< The route to the peer of a connected QP.
  /// The longest message that gets through. If the path MTU exceeds the port's active MTU, longer
  /// messages are lost because their packets are too long. It is -1, so that nothing gets through,
  /// if the QP's source GID has left the GID table.
  int64_t longest_passing = kMaxMessageBytes;
  /// An iWARP disconnect has failed the QP, on an emulation with Defects::disconnect_jams_queues.
  bool disconnected = false;
  bool flush_withheld = false;  ///< See Defects::local_error_flushes_nothing.
  Device* device = nullptr;
  QpContext* context = nullptr;  ///< Null while the slot is free.
  std::unique_ptr<Transport::QpState> transport_state;

  Requester requester;
  Responder responder;

  uint64_t seed = 0;
  std::atomic<uint64_t> random = 0;
  Qp* next_free = nullptr;

  boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>>
      timer_hook;
  /// When the QP's timer expires, or Time::max() if it is not set. The lock of Timers protects it.
  Time timer_due = Time::max();
};

/// Returns one bit for each ibv_wr_opcode that a QP of this type accepts, or 0 if the NIC lacks the
/// type.
uint32_t opcodes_of(const Identity& nic, ibv_qp_type type);

struct QpPlan {
  ibv_qp_type type;
  uint32_t pd;
  bool signal_all;
  Cq* send_cq;
  Cq* receive_cq;
  Srq* srq;
};

/// Creates a QP for `context` in a free slot of the device's table, with queues as large as
/// `context.attr.cap`. Returns null if no slot is free. Throws std::bad_alloc.
Qp* install(Device& device, QpContext& context, const QpPlan& plan);
/// Resets the QP and frees its slot. Needs the control lock.
void uninstall(Qp& qp);

/// Implements ibv_modify_qp. If `mask` has IBV_QP_AV, `route` is the resolved form of
/// `attr.ah_attr`. Returns 0 or an errno. The caller holds no lock.
int modify(Qp& qp, const ibv_qp_attr& attr, int mask, const Route& route);
/// Cuts off all of the QP's traffic if a restart of the network interface has removed its source
/// GID. Needs both of the QP's locks.
void check_source_gid(Qp& qp);

/// Returns the QP to RESET, and purges its CQEs from its CQs. Needs the control lock and both of
/// the QP's locks.
void reset(Qp& qp);

}  // namespace tailrace::nic
