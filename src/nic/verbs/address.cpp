// Address handles, and multicast groups.

#include <endian.h>

#include "nic/core/device.h"
#include "nic/verbs/handles.h"

namespace tailrace::nic {
namespace {

struct Ah : ibv_ah {
  Route route;
};

constinit Quota ah_quota;

ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  const auto device = Context::of(pd->context).current_device();
  if (!device) return fail_with<ibv_ah*>(device.error());
  const Identity& nic = (*device)->identity;
  if (!nic.is_valid(*attr)) return fail_with<ibv_ah*>(EINVAL);
  auto ah = std::make_unique<Ah>(Ah{{.context = pd->context, .pd = pd}, nic.route_of(*attr)});
  const int error = ah->route.multicast ? (*device)->transport->reach_groups() : 0;
  if (error != 0) return fail_with<ibv_ah*>(error);
  if (!ah_quota.take()) return fail_with<ibv_ah*>(ENOMEM);
  ++Pd::of(pd).users;
  return ah.release();
}

int destroy_ah(ibv_ah* ah) {
  --Pd::of(ah->pd).users;
  ah_quota.give_back();
  delete static_cast<Ah*>(ah);
  return 0;
}

int init_ah_from_wc(ibv_context* context, uint8_t port, ibv_wc* wc, ibv_grh* grh, ibv_ah_attr* attr) {
  *attr = {.dlid = wc->slid, .sl = wc->sl, .src_path_bits = wc->dlid_path_bits, .port_num = port};
  if ((wc->wc_flags & IBV_WC_GRH) == 0) return 0;
  if (grh == nullptr || !(identity_of(context).find_gid(grh->dgid) >= 0 || is_multicast(grh->dgid))) {
    errno = EINVAL;
    return -1;
  }
  const uint32_t word = be32toh(grh->version_tclass_flow);
  attr->is_global = 1;
  attr->grh = {.dgid = grh->sgid,
               .flow_label = word & 0xfffff,
               .hop_limit = grh->hop_limit,
               .traffic_class = static_cast<uint8_t>(word >> 20)};
  return 0;
}

ibv_ah* create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port) {
  ibv_ah_attr attr;
  return init_ah_from_wc(pd->context, port, wc, grh, &attr) == 0 ? create_ah(pd, &attr) : nullptr;
}

int attach_mcast(ibv_qp* base, const ibv_gid* gid, uint16_t) {
  Qp& qp = qp_of(base);
  if (qp.device->inherited) return fail_with<int>(EIO);
  if (qp.type != IBV_QPT_UD || !is_multicast(*gid)) return fail_with<int>(EINVAL);
  if (const int error = qp.device->groups.attach(qp, *gid)) return fail_with<int>(error);
  const int error = qp.device->transport->reach_groups();
  if (error == 0) return 0;
  qp.device->groups.detach(qp, *gid);
  return fail_with<int>(error);
}

int detach_mcast(ibv_qp* base, const ibv_gid* gid, uint16_t) {
  Qp& qp = qp_of(base);
  if (qp.device->inherited) return 0;
  qp.device->transport->progress();
  const int error = qp.device->groups.detach(qp, *gid);
  return error != 0 ? fail_with<int>(error) : 0;
}

}  // namespace

int set_destination(const Qp& qp, Send& send, ibv_ah* ah, uint32_t qp_num, uint32_t qkey) {
  if (ah == nullptr || ah->pd->handle != qp.pd) return EINVAL;
  send.route = static_cast<Ah*>(ah)->route;
  send.qp_num = qp_num & 0xffffff;
  send.key = qkey;
  return 0;
}

void add_address_verbs(Verbs& verbs) {
  verbs.create_ah = create_ah;
  verbs.destroy_ah = destroy_ah;
  verbs.init_ah_from_wc = init_ah_from_wc;
  verbs.create_ah_from_wc = create_ah_from_wc;
  verbs.attach_mcast = attach_mcast;
  verbs.detach_mcast = detach_mcast;
}

}  // namespace tailrace::nic
