"""The rows for whole systems, beside themselves over TCP on loopback."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import CPUS, Figure, Lab, Words, output_of
from table import Row, ratio

MPIRUN = (
    "mpirun --allow-run-as-root --oversubscribe --bind-to none -np 8 --mca mpi_yield_when_idle 1"
).split()
OVER_VERBS = (
    "--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any "
    "-x UCX_TLS=rc_v,ud_v -x UCX_LOG_LEVEL=error"
).split()
OVER_TCP = "--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo".split()
ON_TWO_CPUS = ["taskset", "-c", ",".join(CPUS)]


def mpi(lab: Lab) -> Iterator[Row]:
    def allreduce(launcher: Words, size: int, rounds: int) -> float:
        program = [str(lab.build / "bin/allreduce_bench"), str(size), str(rounds)]
        return float(output_of([*ON_TWO_CPUS, *launcher, *program]))

    for name, size, rounds in [("8 B", 8, 2000), ("1 MiB", 1 << 20, 50)]:
        ours, tcp = lab.interleave(
            partial(allreduce, [*lab.tailrace(), *MPIRUN, *OVER_VERBS], size, rounds),
            partial(allreduce, [*MPIRUN, *OVER_TCP], size, rounds),
        )
        yield ratio(f"Open MPI, 8 ranks, allreduce of {name}", ours, "TCP", tcp, "µs", at_most=1)


def ceph(lab: Lab) -> Iterator[Row]:
    path = f"PATH={lab.build / 'bin'}:{os.environ['PATH']}"
    script = str(Path(__file__).with_name("rados"))
    lines = output_of([*ON_TWO_CPUS, "env", path, script, str(lab.rounds)], 900).splitlines()
    ours, tcp = (Figure(list(map(float, column))) for column in zip(*map(str.split, lines)))
    yield ratio("`rados bench`, writes of 64 KiB", ours, "TCP", tcp, "MiB/s", at_least=1)
