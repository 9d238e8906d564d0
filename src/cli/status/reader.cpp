#include "cli/status/reader.h"

#include <fmt/format.h>

#include <bit>
#include <cstring>
#include <filesystem>
#include <span>

#include <map>
#include "base/log.h"
#include "cli/common/process.h"
#include "lab/common/ip_address.h"
#include "lab/common/verbs_names.h"
#include "lab/fabric/files.h"
#include "lab/nic/model/identity.h"

namespace tailrace::cli {
namespace {

using Bytes = std::span<const char>;

/// A copy, since the bytes may lack the record's alignment. The caller has checked the size.
template <class Record>
void copy_out(Record& record, Bytes bytes) {
  memcpy(static_cast<void*>(&record), bytes.data(), sizeof record);
}

std::vector<RequestView> read_requests(const LedgerRecord& ledger, Bytes slots, bool sends) {
  std::vector<RequestView> requests;
  const uint32_t count = ledger.head - ledger.tail;
  if (!std::has_single_bit(ledger.capacity) || count > ledger.capacity) return requests;
  for (uint32_t i = 0; i < count; ++i) {
    RequestRecord request;
    copy_out(request, slots.subspan(((ledger.tail + i) & (ledger.capacity - 1)) * sizeof request));
    if (request.reported != 0) continue;
    const Duration age = PostStamp::age(request.stamp, Clock::now());
    requests.push_back({request.wr_id,
                        sends ? names::word(names::kOpcodes, request.opcode) : "RECV",
                        !sends || request.signaled != 0,
                        std::chrono::duration_cast<std::chrono::milliseconds>(age).count()});
  }
  return requests;
}

/// `owed` counts the flushes that wait in the guard, by CQ.
void read_qp(Bytes bytes, ProcessView& process, std::map<uint32_t, uint64_t>& owed) {
  QpRecord qp;
  if (bytes.size() < sizeof qp) return;
  copy_out(qp, bytes);
  const Bytes slots = bytes.subspan(sizeof qp);
  if ((size_t{qp.send.capacity} + qp.receive.capacity) * sizeof(RequestRecord) > slots.size())
    return;
  qp.device.back() = '\0';
  process.qps.push_back(
      {qp.device.data(), qp.qp_num, names::qp_type(qp.type), names::word(names::kStates, qp.state),
       qp.send_cq, qp.receive_cq, qp.has_srq, read_requests(qp.send, slots, true),
       read_requests(qp.receive, slots.subspan(qp.send.capacity * sizeof(RequestRecord)), false)});
  QpView& view = process.qps.back();
  if (qp.send.owing != 0) owed[qp.send_cq] += view.sends.size();
  if (qp.receive.owing != 0) owed[qp.receive_cq] += view.receives.size();
  if (qp.peer.connected) {
    view.peer = {
        qp.peer.has_gid ? IpAddress{qp.peer.gid}.text() : fmt::format("LID {}", qp.peer.lid),
        qp.peer.qp_num};
  }
}

void read_cq(Bytes bytes, ProcessView& process) {
  CqRecord cq;
  if (bytes.size() < sizeof cq) return;
  copy_out(cq, bytes);
  const Arming arming = cq.arming;
  process.cqs.push_back({cq.id, cq.entries, cq.has_channel,
                         arming == Arming::kAny         ? "armed"
                         : arming == Arming::kSolicited ? "solicited"
                                                        : "unarmed",
                         cq.device_counts, uint64_t{cq.in_device} + cq.in_guard});
}

template <size_t kSize>
std::string text_in(const std::array<char, kSize>& field) {
  return {field.begin(), std::ranges::find(field, '\0')};
}

void read_device(Bytes bytes, ProcessView& process) {
  DeviceRecord record;
  if (bytes.size() < sizeof record) return;
  copy_out(record, bytes);
  if (!record.ready) return;
  DeviceView device{text_in(record.device), text_in(record.driver),
                    record.supported ? process.mode : Mode::kOff, std::nullopt,
                    read_counts(record.counters)};
  if (record.supported && record.grace_ns != DeviceRecord::kNoGrace)
    device.grace_ms = static_cast<double>(record.grace_ns) / 1e6;
  process.devices.push_back(std::move(device));
}

bool read_records(Bytes bytes, ProcessView& process) {
  StatusFileHeader status_file;
  if (bytes.size() < sizeof status_file) return false;
  copy_out(status_file, bytes);
  if (status_file.version != kStatusFileVersion) {
    log("process {} runs another version of Tailrace (status format {})", process.pid,
        status_file.version);
    return false;
  }
  process.mode = status_file.mode;
  process.version = text_in(status_file.release);
  RecordHeader header;
  std::map<uint32_t, uint64_t> owed;
  for (bytes = bytes.subspan(sizeof status_file); bytes.size() >= sizeof header;
       bytes = bytes.subspan(header.bytes)) {
    copy_out(header, bytes);
    if (header.bytes == 0 || header.bytes > bytes.size()) break;
    if (header.kind == RecordKind::kQueuePair) read_qp(bytes.first(header.bytes), process, owed);
    if (header.kind == RecordKind::kCompletionQueue) read_cq(bytes.first(header.bytes), process);
    if (header.kind == RecordKind::kDevice) read_device(bytes.first(header.bytes), process);
  }
  for (CqView& cq : process.cqs) cq.unpolled += owed[cq.id];
  return true;
}

/// Whether a QP that is in no fabric may have this address. A LID is not compared.
bool is_at(const ProcessView& owner, const QpView& qp, const std::string& address) {
  namespace fs = std::filesystem;
  const std::optional<IpAddress> wanted = IpAddress::parse(address);
  if (!wanted) return true;
  if (!owner.wire_addresses.empty()) {
    return std::ranges::any_of(owner.wire_addresses, [&](const std::string& text) {
      const IpAddress own = IpAddress::parse(text).value_or(IpAddress());
      return own == *wanted || nic::as_ip(nic::link_local_gid(own)) == *wanted;
    });
  }
  std::error_code unknown;
  for (const auto& port :
       fs::directory_iterator("/sys/class/infiniband/" + qp.device + "/ports", unknown)) {
    for (const auto& gid : fs::directory_iterator(port.path() / "gids", unknown)) {
      if (IpAddress::parse(split(read_file(gid.path()) + '\n', '\n')[0]) == wanted) return true;
    }
  }
  return static_cast<bool>(unknown);
}

/// Only a status file's owner has it open for writing. A second `tailrace status` that is reading
/// the file also has a descriptor for it, and must not be taken for a guarded process.
bool is_open_for_writing(const std::filesystem::directory_entry& descriptor) {
  using std::filesystem::perms;
  std::error_code closed;
  const perms mode = descriptor.symlink_status(closed).permissions();
  return !closed && (mode & perms::owner_write) != perms::none;
}

}  // namespace

std::optional<ProcessView> read_status_file(pid_t pid) {
  const std::string status_file = fmt::format("/memfd:{} (deleted)", kStatusFileName);
  std::optional<ProcessView> found;
  std::string fabric;
  std::string network;
  Words wire_addresses;
  const pid_t living = living_thread(pid);
  std::error_code gone;
  for (std::filesystem::directory_iterator entry(fmt::format("/proc/{}/fd", living), gone), end;
       !gone && entry != end; entry.increment(gone)) {
    std::error_code closed;
    const std::filesystem::path target = std::filesystem::read_symlink(entry->path(), closed);
    const std::string name = target.filename();
    const bool is_of_fabric = target.parent_path().filename() == fabric::kFolder;
    if (is_of_fabric) network = target.parent_path().parent_path();
    if (is_of_fabric && name.starts_with("nic-")) fabric = network;
    if (is_of_fabric && name.starts_with("wire1-"))
      wire_addresses.push_back(split(name.substr(name.rfind('-') + 1), ' ')[0]);
    if (target != status_file || !is_open_for_writing(*entry)) continue;
    ProcessView process{pid, program_name(living), process_state(living).stopped};
    if (read_records(read_file(entry->path()), process)) found = std::move(process);
  }
  if (!found) return found;
  found->fabric = fabric;
  found->network = network;
  found->wire_addresses = wire_addresses;
  found->command = split(read_file(fmt::format("/proc/{}/cmdline", living)), '\0');
  found->sleeping = !found->stopped && std::ranges::none_of(threads_of(pid), [=](pid_t thread) {
    return !is_tailrace_thread(pid, thread) && process_state(thread).running;
  });
  return found;
}

void find_peers(std::vector<ProcessView>& processes) {
  std::multimap<std::pair<std::string_view, uint32_t>, std::pair<const ProcessView*, const QpView*>>
      by_number;
  for (const ProcessView& process : processes) {
    for (const QpView& qp : process.qps)
      by_number.insert({{process.fabric, qp.qp_num}, {&process, &qp}});
  }
  for (ProcessView& process : processes) {
    for (QpView& qp : process.qps) {
      if (!qp.peer) continue;
      const auto [first, last] = by_number.equal_range({process.fabric, qp.peer->qp_num});
      for (auto entry = first; entry != last; ++entry) {
        const auto [owner, other] = entry->second;
        // A fabric's numbers are unique. Elsewhere a QP of another host may have this one.
        const bool answers =
            other->peer ? other->peer->qp_num == qp.qp_num : !process.fabric.empty();
        if (!answers ||
            (process.fabric.empty() && (other == &qp || !is_at(*owner, *other, qp.peer->address))))
          continue;
        qp.peer->pid = owner->pid;
        qp.peer->program = owner->program;
      }
    }
  }
}

}  // namespace tailrace::cli
