#include "lab/nic/roce/transport.h"

#include <sched.h>

#include "base/log.h"
#include "lab/nic/core/requester.h"

namespace tailrace::nic::roce {
namespace {

using namespace std::chrono_literals;

/// Every QP of the process waits meanwhile, so this is well below any ACK timeout.
constexpr auto kLongestDeferral = 20ms;

/// Threads that may have delivered a message, and not yet acknowledged it.
constinit std::atomic<uint32_t> acknowledging = 0;

struct Running {
  SpinLock lock;
  boost::intrusive::list<RoceTransport> transports;
};

Running& running() {
  static auto* const only = new Running;
  return *only;
}

/// `exit` may be called by a signal handler, in a thread that has any lock.
bool lock_in_time(SpinLock& lock) {
  const Time deadline = Clock::now() + 100ms;
  for (Backoff backoff; !lock.try_lock(); backoff.pause()) {
    if (Clock::now() > deadline) return false;
  }
  return true;
}

/// A program may exit the moment that it has its last message.
[[gnu::destructor]] void let_packets_leave() {
  const Time deadline = Clock::now() + 100ms;
  for (Backoff backoff; acknowledging != 0 && Clock::now() < deadline;) backoff.pause();
  c_boundary([] {
    if (!lock_in_time(running().lock)) return;
    for (RoceTransport& transport : running().transports) transport.part_at_exit();
    running().lock.unlock();
  });
}

wire::Service service_of(ibv_qp_type type) {
  return type == IBV_QPT_RC   ? wire::Service::kRc
         : type == IBV_QPT_UC ? wire::Service::kUc
                              : wire::Service::kUd;
}

/// Holds a QP for a run of its packets, so that one acknowledgement answers them all.
class Session {
 public:
  Session(RoceTransport& home, Qp& qp) : home_(home), qp_(qp) {
    ++acknowledging;
    qp_.requester.lock.lock();
  }
  Session(const Session&) = delete;
  ~Session() {
    if (qp_.context != nullptr) {
      send_owed_ack(home_, qp_);
      pump(qp_);
    }
    qp_.requester.lock.unlock();
    --acknowledging;
  }
  bool is_for(const Qp* qp) const { return &qp_ == qp; }

 private:
  RoceTransport& home_;
  Qp& qp_;
};

}  // namespace

int start_transport(Device& device, fabric::Network& network, fabric::Slot slot,
                    const Options& options, StandIn stand_in) {
  auto transport = std::make_unique<RoceTransport>(device, stand_in);
  RoceTransport& home = *transport;
  auto port =
      wire::Port::open({network, slot, *device.identity.address, wire::Role::kNic, options.capture,
                        device.seed, [&home] { home.agent.wake_by(Time::min()); }});
  if (!port) return port.error();
  home.port = std::move(*port);
  home.peers.emplace(home.port->lanes(), home.port->sharing().main().receive_buffer_bytes(),
                     [&home](Time time) { home.agent.wake_by(time); });
  device.transport = std::move(transport);
  device.has_peers = true;
  const int error = home.agent.start();
  if (error != 0) log("cannot start the software NIC's thread: {}", strerror(error));
  const std::lock_guard lock(running().lock);
  running().transports.push_back(home);
  return error;
}

RoceTransport::Batch::Batch(RoceTransport& home, uint32_t qp_index, const wire::Destination& to)
    : home_(home), index_(qp_index % home.outboxes_.size()), to_(to) {
  home_.outboxes_[index_].lock.lock();
}

RoceTransport::Batch::~Batch() {
  home_.port->send(to_, outbox());
  home_.outboxes_[index_].lock.unlock();
}

void RoceTransport::stop() {
  {
    const std::lock_guard lock(running().lock);
    running().transports.erase(running().transports.iterator_to(*this));
  }
  agent.stop();
  port->part();
}

void RoceTransport::part_at_exit() {
  if (getpid() != process_ || !agent.stop_in_time() || !lock_in_time(receiving_)) return;
  port->part();
  receiving_.unlock();
}

void RoceTransport::disown() {
  acknowledging = 0;
  new (&running()) Running;
  port->disown();
  agent.disown();
}

uint32_t RoceTransport::adopt(Qp& qp) {
  if (!qp.transport_state) qp.transport_state = std::make_unique<Path>();
  Path::of(qp).claim.to_request.qp = Path::of(qp).claim.to_answer.qp = &qp;
  return port->sharing().node() << kQpIndexBits | qp.index;
}

void RoceTransport::modified(Qp& qp, ibv_qp_state state, int mask) {
  Path& path = Path::of(qp);
  if (state == IBV_QPS_RESET) {
    peers->leave(path.claim);
    path.sending = {};
    path.receiving = {};
    path.owed.clear();
  }
  if (state == IBV_QPS_RESET || state == IBV_QPS_ERR) return;
  const ibv_qp_attr& attr = qp.context->attr;
  if ((mask & IBV_QP_AV) != 0) {
    path.peer = destination_of(qp.route);
    path.last_peer_number = qp.peer_number;
    path.peer_is_software = port->is_software_nic(path.peer.address);
    peers->join(path.claim, path.peer.address, qp.peer_number);
  }
  if ((mask & IBV_QP_RQ_PSN) != 0) path.receiving = {.expected = attr.rq_psn};
  if ((mask & IBV_QP_SQ_PSN) != 0) {
    const Psn psn = attr.sq_psn;
    path.sending = {psn, psn, psn, psn, psn};
  }
  if ((qp.responder.access & IBV_ACCESS_REMOTE_ATOMIC) != 0 && !path.atomics)
    path.atomics = make_storage<AtomicResult>(kMaxReadsAndAtomics);
  // A requester that exceeds the QP's resources has to get far enough to be refused.
  const size_t answers = 2 * size_t{attr.max_dest_rd_atomic} + 2;
  if ((qp.responder.access & IBV_ACCESS_REMOTE_READ) != 0 && path.owed.capacity() < answers)
    path.owed.set_capacity(answers);
}

Step RoceTransport::send(Qp& qp, Send& send) {
  return qp.type == IBV_QPT_RC ? send_reliably(*this, qp) : send_unreliably(*this, qp, send);
}

bool RoceTransport::has_overflowed_since(Time time) {
  const uint32_t drops = port->sharing().main().drops();
  if (drops_.exchange(drops) != drops) overflowed_at_ = Clock::now();
  return overflowed_at_.load() >= time;
}

void RoceTransport::abandon_sends(Qp& qp) {
  if (qp.type != IBV_QPT_RC) return;
  Sending& sending = Path::of(qp).sending;
  sending.next = sending.acked;
  sending.current = sending.oldest;
  sending.timed_at = {};  // An answer could be to either transmission.
  sending.patience.resend_at = sending.patience.yield_at = Time::max();
  peers->discharge(Path::of(qp).claim);
}

void RoceTransport::on_timer(Qp& qp) {
  if (qp.type == IBV_QPT_RC) check_timeouts(*this, qp);
}

bool RoceTransport::handle(Qp& qp, const wire::Arrival& arrival) {
  const wire::Packet& packet = arrival.packet;
  if (qp.context == nullptr || qp.number != packet.qp_num) return true;
  if (packet.service != service_of(qp.type)) take_receipt(*this, qp, arrival);
  if (qp.current_state() < IBV_QPS_RTR || packet.service != service_of(qp.type) ||
      (qp.type != IBV_QPT_UD &&
       (arrival.envelope.source != Path::of(qp).peer.address ||
        packet.route_kind != mirrored(qp.route.kind) || qp.longest_passing < 0))) {
    return true;
  }
  streamed_ += !packet.is(wire::kFirst) && !packet.is(wire::kLast) && packet.is(wire::kPayload);
  if (packet.is(wire::kResponse)) {
    take_response(*this, qp, packet);
    return true;
  }
  if (packet.is(wire::kReth) || packet.is(wire::kAtomicEth)) {
    last_one_sided_ = coarse_now();
    agent.stop_dozing();
  }
  const bool may_wait =
      deferring_since_ == Time{} || Clock::now() < deferring_since_ + kLongestDeferral;
  if (take_request(*this, qp, arrival, may_wait)) return true;
  if (deferring_since_ == Time{}) deferring_since_ = Clock::now(), agent.wake_by(Time::min());
  return false;
}

bool RoceTransport::handle_packets() {
  std::optional<Session> session;
  for (const wire::Arrival* arrival; (arrival = port->front()) != nullptr; port->pop()) {
    if (arrival->packet.qp_num >> kQpIndexBits == 0) [[unlikely]] {
      stand_in_(arrival->packet, Batch(*this, 0, {arrival->envelope.source}).outbox());
      continue;
    }
    Qp* qp = device.qps.find(arrival->packet.qp_num % kMaxQps);
    if (qp != nullptr && (!session || !session->is_for(qp))) session.emplace(*this, *qp);
    const bool is_reliable = arrival->packet.service == wire::Service::kRc;
    if (is_reliable) send_receipt_if_due(*this, qp, *arrival);
    if (qp != nullptr && !handle(*qp, *arrival)) return false;
    if (!is_reliable) send_receipt_if_due(*this, qp, *arrival);
  }
  deferring_since_ = {};
  return true;
}

bool RoceTransport::read() {
  const Time before = Clock::now();
  const bool has_any = port->read();
  if (port->has_drained()) drained_at_.store(before, std::memory_order_relaxed);
  return has_any;
}

void RoceTransport::call_waiting_qps() {
  if (!peers->has_news()) return;
  peers->call_waiting_qps([this](Qp& qp, bool answers) {
    const Session session(*this, qp);
    if (qp.context == nullptr) return;
    if (answers) return send_owed_answers(*this, qp);
    Path::of(qp).claim.is_called = true;
    pump(qp);
    Path::of(qp).claim.is_called = false;
  });
}

void RoceTransport::poll(const Goal& /*goal*/, uint32_t round) {
  constexpr uint32_t kRoundsPerYield = 32;  // For a peer that polls on the same CPU.
  if (!polled.load(std::memory_order_relaxed)) polled.store(true, std::memory_order_relaxed);
  if (const std::unique_lock lock(receiving_, std::try_to_lock); lock && read()) {
    handle_packets();
  } else if (round % kRoundsPerYield == 0) {
    sched_yield();
  }
  call_waiting_qps();
}

bool RoceTransport::progress() {
  constexpr int kMostReads = 64;  // A stream may never end.
  std::unique_lock lock(receiving_);
  int reads = 0;
  while (reads < kMostReads && read() && handle_packets()) ++reads;
  lock.unlock();
  call_waiting_qps();
  return reads != 0;
}

RoceTransport::Round RoceTransport::serve(bool forwarded) {
  std::unique_lock lock(receiving_);
  if (forwarded) port->read_forwarded();
  read();
  const bool is_deferring = !handle_packets();
  Round round{port->tend(), last_one_sided_, is_deferring, std::exchange(streamed_, 0)};
  lock.unlock();
  round.due = std::min(round.due, peers->tend(Clock::now()));
  call_waiting_qps();
  return round;
}

}  // namespace tailrace::nic::roce
