#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "status/records.h"

namespace tailrace::cli {

struct RequestView {
  uint64_t wr_id;
  std::string_view opcode;
  bool signaled;
  int64_t age_ms;
};

struct QpView {
  std::string device;
  uint32_t qp_num;
  std::string_view type;
  std::string_view state;
  uint32_t send_cq;
  uint32_t receive_cq;
  bool has_srq;
  std::vector<RequestView> sends;
  std::vector<RequestView> receives;
};

struct CqView {
  uint32_t id;
  uint32_t entries;
  bool has_channel;
  std::string_view arming;
};

struct ProcessView {
  pid_t pid;
  std::string program;
  bool stopped;
  std::vector<QpView> qps;
  std::vector<CqView> cqs;
};

/// What the process shows on its status file, if it has one. Does not disturb it.
std::optional<ProcessView> read_status_file(pid_t pid);

/// Its QPs and CQs, one indented line each, with at most `limit` requests of each queue.
std::string describe_queues(const ProcessView& process, std::string_view indent, size_t limit);

}  // namespace tailrace::cli
