tailrace_drain_qp(3)

# NAME

tailrace_drain_qp, tailrace_drain_sq, tailrace_drain_rq, tailrace_drain_qps -
fail a queue pair and wait until its requests have completed

# SYNOPSIS

```
#include <tailrace/tailrace.h>

int tailrace_drain_qp(struct ibv_qp *qp, int timeout_ms);
int tailrace_drain_sq(struct ibv_qp *qp, int timeout_ms);
int tailrace_drain_rq(struct ibv_qp *qp, int timeout_ms);
int tailrace_drain_qps(struct ibv_qp *const *qps, size_t count, int timeout_ms);
```

Link with *pkg-config --libs tailrace*, ahead of any other mention of libibverbs.

# DESCRIPTION

*tailrace_drain_qp*() moves _qp_ to the error state. It then waits until every
work request posted so far has its completion ready to poll, and the device is
done with its buffers. It also waits until the queue pair takes no more incoming
traffic, so that a peer cannot write afterwards. It consumes no completion. A
negative _timeout_ms_ waits without limit.

*tailrace_drain_sq*() and *tailrace_drain_rq*() fail the whole queue pair too,
but wait for one queue. With a shared receive queue, the latter waits until
*IBV_EVENT_QP_LAST_WQE_REACHED* has been raised.

*tailrace_drain_qps*() fails all of _qps_ before it waits, under one deadline.
One that cannot be drained does not stop the others.

The queues may be full, and the queue pair may have failed or been drained
before. One in the reset state stays there. Other threads may poll and post
meanwhile, but may not destroy it.

# RETURN VALUE

0, or the first of these errors. _errno_ is not changed.

*ETIMEDOUT*
	The buffers are not yet free. The call can be repeated.

*EOPNOTSUPP*
	The queue pair is not guarded.

*EINVAL*
	The queue pair is null.

Any other value is the device's refusal to move it to the error state.

# SEE ALSO

*tailrace*(1), *ibv_modify_qp*(3), *ibv_poll_cq*(3)
