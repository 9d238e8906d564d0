#pragma once

#include <memory>
#include <string_view>

#include "common/board_records.h"

namespace tailrace {

struct RecordRemover {
  void operator()(void* record) const;
};

/// A record on this process's board, which `tailrace status` reads. See board_records.h.
template <class Record>
using Published = std::unique_ptr<Record, RecordRemover>;

/// Call under NoFork, before publishing anything.
void prepare_board();

/// Both throw std::bad_alloc. Where no board can be made, the record is ordinary memory.
Published<CqRecord> publish_cq(uint32_t entries, bool has_channel);
Published<QpRecord> publish_qp(std::string_view device, uint32_t send_capacity,
                               uint32_t receive_capacity);

}  // namespace tailrace
