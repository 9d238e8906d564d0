#include "cli/status_reader.h"

#include <fmt/format.h>

#include <bit>
#include <cstring>
#include <filesystem>
#include <span>

#include "cli/process.h"
#include "base/log.h"
#include "interpose/names.h"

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

void read_qp(Bytes bytes, ProcessView& process) {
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
}

void read_cq(Bytes bytes, ProcessView& process) {
  CqRecord cq;
  if (bytes.size() < sizeof cq) return;
  copy_out(cq, bytes);
  const Arming arming = cq.arming;
  process.cqs.push_back({cq.id, cq.entries, cq.has_channel,
                         arming == Arming::kAny         ? "armed"
                         : arming == Arming::kSolicited ? "solicited"
                                                        : "unarmed"});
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
  RecordHeader header;
  for (bytes = bytes.subspan(sizeof status_file); bytes.size() >= sizeof header;
       bytes = bytes.subspan(header.bytes)) {
    copy_out(header, bytes);
    if (header.bytes == 0 || header.bytes > bytes.size()) break;
    if (header.kind == RecordKind::kQueuePair) read_qp(bytes.first(header.bytes), process);
    if (header.kind == RecordKind::kCompletionQueue) read_cq(bytes.first(header.bytes), process);
  }
  return true;
}

std::string describe_requests(const std::vector<RequestView>& requests, std::string_view indent,
                              size_t limit) {
  std::string text;
  for (const RequestView& request : std::span(requests).first(std::min(limit, requests.size()))) {
    text += fmt::format("{}  {} {:#x}{}, {:.1f} s old\n", indent, request.opcode, request.wr_id,
                        request.signaled ? "" : ", unsignaled",
                        static_cast<double>(request.age_ms) / 1000);
  }
  if (requests.size() > limit)
    text += fmt::format("{}  and {} more\n", indent, requests.size() - limit);
  return text;
}

}  // namespace

std::optional<ProcessView> read_status_file(pid_t pid) {
  const std::string status_file = fmt::format("/memfd:{} (deleted)", kStatusFileName);
  std::optional<ProcessView> found;
  std::error_code gone;
  for (std::filesystem::directory_iterator entry(fmt::format("/proc/{}/fd", pid), gone), end;
       !gone && entry != end; entry.increment(gone)) {
    std::error_code closed;
    if (std::filesystem::read_symlink(entry->path(), closed) != status_file) continue;
    ProcessView process{pid, program_name(pid), process_state(pid).stopped};
    if (read_records(read_file(entry->path()), process)) found = std::move(process);
  }
  return found;
}

std::string describe_queues(const ProcessView& process, std::string_view indent, size_t limit) {
  std::string text;
  for (const QpView& qp : process.qps) {
    text += fmt::format(
        "{}QP {} on {}, {}, {}: sends outstanding {} (CQ {}), receives {} (CQ {})\n", indent,
        qp.qp_num, printable(qp.device), qp.type, qp.state, qp.sends.size(), qp.send_cq,
        qp.has_srq ? "shared" : std::to_string(qp.receives.size()), qp.receive_cq);
    text +=
        describe_requests(qp.sends, indent, limit) + describe_requests(qp.receives, indent, limit);
  }
  for (const CqView& cq : process.cqs) {
    text += fmt::format("{}CQ {}: {} entries, {}\n", indent, cq.id, cq.entries,
                        !cq.has_channel            ? "no channel"
                        : cq.arming == "solicited" ? "armed for solicited events"
                                                   : cq.arming);
  }
  return text;
}

}  // namespace tailrace::cli
