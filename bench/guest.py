"""Inside scripts/rdma-vm: the software NIC beside the guest's kernel device, as one JSON line."""

import ctypes
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from measure import Lab, Sample, output_of, perftest

# Each program and size, and its iterations on the kernel's device.
GUEST_TESTS = {("ib_send_lat", 8): 500, ("ib_write_bw", 1 << 16): 200, ("ib_write_bw", 1 << 20): 100}


def enter_own_network() -> None:
    """For this thread and its children. In the first namespace rxe has UDP port 4791."""
    clone_newnet = 0x40000000
    if ctypes.CDLL(None).unshare(clone_newnet) != 0:
        raise RuntimeError("cannot make a network namespace")
    output_of(["/sbin/ip", "link", "set", "lo", "up"])


def main() -> None:
    lab = Lab(Path(sys.argv[1]), Path("/dev/shm"), int(sys.argv[2]))
    is_iwarp = os.environ["RDMA_VM_DEV"].startswith("siw")
    # iWARP connects only through rdma_cm.
    options = ["-R"] if is_iwarp else ["-x", "1"]
    kernel = partial(perftest, [], options=options, address=os.environ["RDMA_VM_ADDR"])
    apart = ThreadPoolExecutor(1, initializer=enter_own_network)

    def on_wire(program: str, size: int, count: int) -> float:
        return apart.submit(perftest, lab.on_wire(), program, size, count).result()

    samples: list[Sample] = []
    for (program, size), count in GUEST_TESTS.items():
        samples.append(partial(kernel, program, size, count))
        samples.append(partial(perftest, lab.tailrace(), program, size, 4 * count))
        if not is_iwarp:
            samples.append(partial(on_wire, program, size, count))
    figures = lab.interleave(*samples)
    print(json.dumps([figure.rounds for figure in figures]))


if __name__ == "__main__":
    main()
