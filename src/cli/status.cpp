#include <sys/stat.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/process.h"
#include "cli/status_text.h"

namespace tailrace::cli {
namespace {

constexpr size_t kRequestsShown = 4;

Json requests_json(const std::vector<RequestView>& requests) {
  Json list = Json::array();
  for (const RequestView& request : requests) {
    // An id is text, because many readers of JSON lose digits past 53 bits.
    list.push_back({{"wr_id", fmt::format("{:#x}", request.wr_id)},
                    {"opcode", request.opcode},
                    {"signaled", request.signaled},
                    {"age_ms", request.age_ms}});
  }
  return list;
}

Json peer_json(const PeerView& peer) {
  return {{"address", peer.address},
          {"qp_num", peer.qp_num},
          {"pid", peer.pid != 0 ? Json(peer.pid) : Json()}};
}

Json process_json(const ProcessView& process) {
  Json entry{{"pid", process.pid},         {"program", process.program},
             {"stopped", process.stopped}, {"sleeping", process.sleeping},
             {"command", process.command}, {"qps", Json::array()},
             {"cqs", Json::array()}};
  for (const QpView& qp : process.qps) {
    entry["qps"].push_back({{"device", qp.device},
                            {"qp_num", qp.qp_num},
                            {"type", qp.type},
                            {"state", qp.state},
                            {"send_cq", qp.send_cq},
                            {"receive_cq", qp.receive_cq},
                            {"has_srq", qp.has_srq},
                            {"sends", requests_json(qp.sends)},
                            {"receives", requests_json(qp.receives)},
                            {"peer", qp.peer ? peer_json(*qp.peer) : Json()}});
  }
  for (const CqView& cq : process.cqs) {
    entry["cqs"].push_back(
        {{"id", cq.id},
         {"entries", cq.entries},
         {"has_channel", cq.has_channel},
         {"arming", cq.arming},
         {"unpolled", cq.device_counts || cq.unpolled != 0 ? Json(cq.unpolled) : Json()}});
  }
  return entry;
}

bool is_ours_to_show(pid_t pid) {
  struct stat owner {};
  return stat(fmt::format("/proc/{}", pid).c_str(), &owner) == 0 &&
         (geteuid() == 0 || owner.st_uid == geteuid());
}

}  // namespace

int status(const StatusRequest& request) {
  std::vector<ProcessView> processes;
  for (const pid_t pid : all_processes()) {
    if (auto process = is_ours_to_show(pid) ? read_status_file(pid) : std::nullopt)
      processes.push_back(std::move(*process));
  }
  find_peers(processes);
  Json shown = Json::array();
  std::string text;
  for (ProcessView& process : processes) {
    if (request.pid != 0 && process.pid != request.pid) continue;
    if (request.stuck_s >= 0 && !keep_stuck(process, request.stuck_s)) continue;
    if (request.json) {
      shown.push_back(process_json(process));
    } else {
      text += fmt::format("{}[{}]{}\n{}  command: {}\n", printable(process.program), process.pid,
                          process.stopped ? ", stopped" : "",
                          describe_queues(process, "  ", kRequestsShown, request.stuck_s < 0),
                          printable(shell_line(process.command)));
    }
  }
  if (request.json) return print_json({{"version", 1}, {"processes", shown}}), 0;
  const char* nothing = request.stuck_s >= 0 ? "No QP has been stuck for that long."
                        : request.pid != 0
                            ? "That process has no queue under Tailrace that you may see."
                            : "No program of yours has a queue under Tailrace.";
  fmt::print("{}", text.empty() ? std::string(nothing) + '\n' : text);
  return 0;
}

}  // namespace tailrace::cli
