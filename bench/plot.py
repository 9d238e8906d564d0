"""Latency and bandwidth against message size, and teardown against the number of QPs."""

import subprocess
from functools import partial

from growth import COUNTS, TEARDOWNS, UNTRUSTED, at_each_count
from measure import Lab, perftest, ucx

SIZES = [8, 256, 4 << 10, 32 << 10, 256 << 10, 1 << 20, 8 << 20]

PAGE = """
set terminal svg size 960,400 background 'white' font 'sans,12' noenhanced
set multiplot layout 1,2
set logscale xy
set grid
set style data linespoints
set key top left
"""

BY_SIZE = """
set xrange [4:16777216]
set xtics ('8 B' 8, '256 B' 256, '4 KiB' 4096, '64 KiB' 65536, '1 MiB' 1048576, '8 MiB' 8388608)
set title 'One-way latency, µs'
plot $data using 1:2 title 'ib_send_lat' lw 2, '' using 1:3 title 'UCX tag_lat' lw 2 dt 2
set key bottom right
set title 'Bandwidth, MiB/s'
plot $data using 1:4 title 'ib_send_bw' lw 2, '' using 1:5 title 'UCX tag_bw' lw 2 dt 2, \\
     '' using 1:6 title 'ib_write_bw' lw 2
"""


def gnuplot(rows: list[list[float]], script: str) -> bytes:
    data = [" ".join(map(str, row)) for row in rows]
    text = "\n".join(["$data << END", *data, "END", PAGE, script])
    return subprocess.run(["gnuplot"], input=text.encode(), stdout=subprocess.PIPE, check=True).stdout


def by_count(lab: Lab) -> bytes:
    rows: list[list[float]] = [[count] for count in COUNTS]
    script = f"set xlabel 'QPs'\nset xtics {COUNTS}\nset xrange [800:75000]\n"
    for nic in ("ideal", UNTRUSTED):
        curves = []
        for where, case in TEARDOWNS.items():
            for row, each in zip(rows, at_each_count(lab, case, nic)):
                row.append(row[0] * each.median / 1000)
            curves.append(f"$data using 1:{len(rows[0])} title '{where}' lw 2")
        curves.append("x / 1000 title '1 µs for each' dt 2 lc 'gray'")
        script += f"set title 'Draining and destroying on {nic}, ms'\nplot {', '.join(curves)}\n"
    return gnuplot(rows, script)


def by_size(lab: Lab) -> bytes:
    ours = partial(perftest, lab.tailrace())
    rows = []
    for size in SIZES:
        figures = lab.interleave(
            partial(ours, "ib_send_lat", size),
            partial(ucx, "tag_lat", size),
            partial(ours, "ib_send_bw", size),
            partial(ucx, "tag_bw", size),
            partial(ours, "ib_write_bw", size, 50_000),
        )
        rows.append([size, *(figure.median for figure in figures)])
    return gnuplot(rows, BY_SIZE)
