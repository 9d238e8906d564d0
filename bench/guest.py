"""Inside scripts/rdma-vm: the software NIC beside the guest's kernel device, as one JSON line."""

import json
import os
import sys
from functools import partial
from pathlib import Path

from measure import Lab, perftest

# Each program and size, and its iterations on the kernel's device.
GUEST_TESTS = {("ib_send_lat", 8): 500, ("ib_write_bw", 1 << 16): 200, ("ib_write_bw", 1 << 20): 100}


def main() -> None:
    lab = Lab(Path(sys.argv[1]), Path("/dev/shm"), int(sys.argv[2]))
    # iWARP connects only through rdma_cm.
    options = ["-R"] if os.environ["RDMA_VM_DEV"].startswith("siw") else ["-x", "1"]
    kernel = partial(perftest, [], options=options, address=os.environ["RDMA_VM_ADDR"])
    figures = lab.interleave(
        *(
            sample
            for (program, size), count in GUEST_TESTS.items()
            for sample in (
                partial(kernel, program, size, count),
                partial(perftest, lab.tailrace(), program, size, 4 * count),
                partial(perftest, lab.on_wire(), program, size, count),
            )
        )
    )
    print(json.dumps([figure.rounds for figure in figures]))


if __name__ == "__main__":
    main()
