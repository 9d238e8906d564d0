#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string_view>

#include "status/records.h"

namespace tailrace {

struct RecordRemover {
  void operator()(void* record) const;
};

/// A record on this process's status file, which `tailrace status` reads. See records.h.
template <class Record>
using Published = std::unique_ptr<Record, RecordRemover>;

/// Call under NoFork, before publishing anything.
void prepare_status_file();

/// Both throw std::bad_alloc. Where no status file can be made, the record is ordinary memory.
Published<CqRecord> publish_cq(uint32_t entries, bool has_channel);
Published<QpRecord> publish_qp(std::string_view device, uint32_t send_capacity,
                               uint32_t receive_capacity);

/// After ibv_modify_qp has succeeded.
void note_peer(QpRecord& record, const ibv_qp_attr& attr, int mask);

}  // namespace tailrace
