#include <sys/stat.h>
#include <unistd.h>

#include "cli/status_reader.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/process.h"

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

Json process_json(const ProcessView& process) {
  Json entry{{"pid", process.pid},
             {"program", process.program},
             {"stopped", process.stopped},
             {"qps", Json::array()},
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
                            {"receives", requests_json(qp.receives)}});
  }
  for (const CqView& cq : process.cqs) {
    entry["cqs"].push_back({{"id", cq.id},
                            {"entries", cq.entries},
                            {"has_channel", cq.has_channel},
                            {"arming", cq.arming}});
  }
  return entry;
}

bool is_ours_to_show(pid_t pid) {
  struct stat owner {};
  return stat(fmt::format("/proc/{}", pid).c_str(), &owner) == 0 &&
         (geteuid() == 0 || owner.st_uid == geteuid());
}

}  // namespace

int status(bool json) {
  Json processes = Json::array();
  std::string text;
  for (const pid_t pid : all_processes()) {
    const std::optional<ProcessView> process =
        is_ours_to_show(pid) ? read_status_file(pid) : std::nullopt;
    if (!process) continue;
    if (json) {
      processes.push_back(process_json(*process));
    } else {
      text += fmt::format("{}[{}]{}\n{}", printable(process->program), pid,
                          process->stopped ? ", stopped" : "",
                          describe_queues(*process, "  ", kRequestsShown));
    }
  }
  if (json) {
    print_json({{"version", 1}, {"processes", processes}});
  } else {
    fmt::print("{}", text.empty() ? "No program of yours has a queue under Tailrace.\n" : text);
  }
  return 0;
}

}  // namespace tailrace::cli
