#include "check/work_queue.h"

#include <fmt/format.h>

#include <algorithm>

#include "flush/generated.h"
#include "interpose/names.h"
#include "trace/trace.h"

namespace tailrace::check {
namespace {

uint64_t last_serial = 0;

}  // namespace

WorkQueue::WorkQueue(std::string name, bool sends, uint32_t depth)
    : name_(std::move(name)), sends_(sends), depth_(depth) {}

bool WorkQueue::holds(uint64_t wr_id) const {
  return std::any_of(requests_.begin(), requests_.end(),
                     [=](const Request& request) { return request.wr_id == wr_id; });
}

uint64_t WorkQueue::add(Request request) {
  // No device holds this many, so the oldest has gone without our seeing it.
  if (requests_.size() > 4 * size_t{depth_} + 64) end_request(requests_.begin(), "unknown");
  request.serial = ++last_serial;
  request.stamp = PostStamp::of(coarse_now());
  signaled_ += request.signaled ? 1 : 0;
  if (trace::enabled()) {
    uint64_t bytes = 0;
    for (const ibv_sge& buffer : request.buffers) bytes += buffer.length;
    trace::begin(
        name_, request.serial,
        fmt::format(R"("wr_id":"{:#x}","opcode":"{}","signaled":{},"bytes":{})", request.wr_id,
                    sends_ ? names::word(names::kOpcodes, request.opcode) : "RECV",
                    request.signaled, bytes));
  }
  requests_.push_back(std::move(request));
  update_mirror();
  return last_serial;
}

WorkQueue::Position WorkQueue::end_request(const Position& request, std::string_view outcome,
                                           std::string_view flush) {
  if (trace::enabled()) {
    trace::end(name_, request->serial,
               fmt::format(R"("status":"{}"{})", outcome,
                           flush.empty() ? "" : fmt::format(R"(,"flush":"{}")", flush)));
  }
  signaled_ -= request->signaled ? 1 : 0;
  const auto place = static_cast<size_t>(request - requests_.begin());
  if (place == 0 && mirrored_ > 0) {
    ++mirror_tail_, --mirrored_;
  } else {
    mirrored_ = std::min(mirrored_, place);
  }
  return requests_.erase(request);
}

void WorkQueue::withdraw(uint64_t first, uint64_t last) {
  for (auto request = requests_.begin(); request != requests_.end();) {
    request = request->serial >= first && request->serial <= last ? end_request(request, "refused")
                                                                  : request + 1;
  }
  update_mirror();
}

Stack WorkQueue::complete(const ibv_wc& completion) {
  const auto completed =
      std::find_if(requests_.begin(), requests_.end(), [&](const Request& request) {
        return request.wr_id == completion.wr_id &&
               (request.signaled || completion.status != IBV_WC_SUCCESS);
      });
  if (completed == requests_.end()) return {};
  const Stack posted = completed->posted;
  const uint64_t serial = completed->serial;
  auto request = requests_.begin();
  while (request->serial != serial)
    request = request->signaled ? request + 1 : end_request(request, "retired");
  const bool flushed = completion.status == IBV_WC_WR_FLUSH_ERR;
  end_request(request, names::word(names::kStatuses, completion.status),
              !flushed                   ? ""
              : is_generated(completion) ? "generated"
                                         : "real");
  update_mirror();
  return posted;
}

void WorkQueue::abandon() {
  while (!requests_.empty()) end_request(requests_.begin(), "abandoned");
  update_mirror();
}

void WorkQueue::mirror_to(LedgerRecord& ledger, RequestRecord* slots) {
  ledger_ = &ledger;
  slots_ = {slots, ledger.capacity};
}

void WorkQueue::update_mirror() {
  if (ledger_ == nullptr) return;
  ledger_->tail = mirror_tail_;
  for (; mirrored_ < std::min(requests_.size(), slots_.size()); ++mirrored_) {
    const Request& request = requests_[mirrored_];
    slots_[(mirror_tail_ + mirrored_) % slots_.size()] = {.wr_id = request.wr_id,
                                                          .opcode = request.opcode,
                                                          .signaled = request.signaled,
                                                          .stamp = request.stamp};
  }
  ledger_->head = mirror_tail_ + mirrored_;
}

}  // namespace tailrace::check
