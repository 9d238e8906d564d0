#pragma once

#include <infiniband/verbs.h>

#include <deque>
#include <span>
#include <vector>

#include "check/findings.h"
#include "status/records.h"

namespace tailrace::check {

struct Request {
  uint64_t wr_id;
  ibv_wr_opcode opcode{};
  bool signaled = true;
  std::vector<ibv_sge> buffers;  ///< None for inline data.
  Stack posted;
  uint64_t serial = 0;
  uint32_t stamp = 0;
};

/// The requests that the program has posted to one queue, and has had no completion for.
class WorkQueue {
 public:
  /// `name` is as in "QP 17 send".
  WorkQueue(std::string name, bool sends, uint32_t depth);

  const std::string& name() const { return name_; }
  const std::deque<Request>& requests() const { return requests_; }
  bool full_of_unsignaled() const { return requests_.size() >= depth_ && signaled_ == 0; }
  bool is_next(uint64_t wr_id) const {
    return !requests_.empty() && requests_.front().wr_id == wr_id;
  }
  bool holds(uint64_t wr_id) const;

  /// Returns the request's serial number, which is unique in the process and grows.
  uint64_t add(Request request);
  /// Takes back the requests with serial numbers from `first` to `last`, which were refused.
  void withdraw(uint64_t first, uint64_t last);
  /// Ends the completed request, and the unsignaled ones before it. Returns where it was posted.
  Stack complete(const ibv_wc& completion);
  void abandon();

  /// Shows the queue on the status file, where no guard does.
  void mirror_to(LedgerRecord& ledger, RequestRecord* slots);

 private:
  using Position = std::deque<Request>::iterator;

  Position end_request(const Position& request, std::string_view outcome,
                       std::string_view flush = "");
  void update_mirror();

  std::string name_;
  bool sends_;
  uint32_t depth_;
  std::deque<Request> requests_;
  size_t signaled_ = 0;
  LedgerRecord* ledger_ = nullptr;
  std::span<RequestRecord> slots_;
  uint32_t mirror_tail_ = 0;
  size_t mirrored_ = 0;  ///< How many of the oldest requests the ring has right.
};

}  // namespace tailrace::check
