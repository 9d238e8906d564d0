#pragma once

#include "cm/device/id.h"
#include "cm/device/settings.h"

namespace tailrace::cm {

// What the query commands tell of an id. A fabric is one port, so every path leads back to it.

rdma_ucm_query_route_resp describe_route(const Id& id, const Port& port);
rdma_ucm_query_addr_resp describe_addresses(const Id& id, const Port& port);
rdma_ucm_query_addr_resp describe_gids(const Id& id, const Port& port);
ib_path_rec_data describe_path(const Id& id, const Port& port);

ib_uverbs_ah_attr address_handle(const Id& id, const Port& port);

/// The attributes and mask that move the id's QP to `state`.
Result<ib_uverbs_qp_attr> qp_attributes(const Id& id, const Port& port, uint32_t state);

/// The address handle of the multicast group that an IP address stands for.
ib_uverbs_ah_attr group_handle(const Id& id, const Port& port, const Address& group);

}  // namespace tailrace::cm
