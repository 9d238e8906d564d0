#pragma once

// Executing a send queue, and what a transport reports of it. All needs the requester's lock.

#include "nic/core/qp.h"
#include "nic/core/segment.h"

namespace tailrace::nic {

/// Starts as many requests as can start now.
void pump(Qp& qp);
void retry_if_due(Qp& qp);
/// The QP's peer has posted a receive: one that waits for that tries again now. Needs no lock.
void invite_retry(Device& device, uint32_t qp_num);

/// The rest of the next request, to be cut down as its transport requires.
Segment segment_for(const Qp& qp, const Send& send);

/// The next request has gone, whole.
void advance(Requester& requester);
/// Completes the oldest request. An unsignaled success leaves no completion.
void complete_send(Qp& qp, ibv_wc_status status);
/// The next request has been executed, and nothing is in flight.
Step succeed(Qp& qp);
/// Fails the next request, once those before it have completed.
Step fail_next(Qp& qp, ibv_wc_status status);

/// Acts on a refusal of the oldest request: retries it later, or fails it.
Step take_refusal(Qp& qp, Verdict verdict);
/// Counts one timeout of the oldest request. False if no retry is left.
bool spend_retry(Qp& qp);
Duration ack_timeout(const Qp& qp);
/// Forgets what is in flight, and goes back to the oldest request.
void abandon_packets(Qp& qp);

/// The next RC request cannot arrive: it times out, once those before it have been answered.
Step send_to_nobody(Qp& qp, Send& send);
/// Executes an RC request whose responder is on this device.
Step send_to_self(Qp& qp, Send& send);

}  // namespace tailrace::nic
