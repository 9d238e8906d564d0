#pragma once

#include "nic/core/qp.h"
#include "nic/core/segment.h"

namespace tailrace::nic {

/// Executes one segment. Only a caller that passes `may_defer` gets kDeferred. The caller holds no
/// responder's lock.
Verdict respond(Device& device, const Segment& segment, const Payload& payload, bool may_defer);
Verdict respond(Qp& qp, const Segment& segment, const Payload& payload, bool may_defer);

/// The commonest message, by a shorter way: a whole RC SEND that fits the first part of a posted
/// receive. False, with nothing consumed, for anything else and for every error.
bool receive_short(Device& device, const Segment& segment, const void* data,
                   Acknowledgement acknowledgement = {});

/// Executes a whole READ, or else gives false and changes nothing.
bool try_read(Device& device, const Segment& segment, void* to);

/// Completes the oldest receive with an error. Needs the responder's lock.
void complete_receive(Qp& qp, ibv_wc_status status);

}  // namespace tailrace::nic
