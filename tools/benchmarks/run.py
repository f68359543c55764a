"""Runs the benchmarks, and prints each result beside its target: run.py BUILD."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from sweeps import Row, queue_rows

HERE = Path(__file__).resolve().parent
BUILD = Path(sys.argv[1]).resolve()
PROGRAMS = BUILD / "tools/benchmarks"
# Where the state is by default. A new file on a disk would cost each process much more.
STATE = tempfile.TemporaryDirectory(dir="/dev/shm")
PLAIN = {k: v for k, v in os.environ.items() if not k.startswith(("LD_", "GPUSIM_"))}
CAPPED = PLAIN | {
    "LD_PRELOAD": str(BUILD / "lib/libgpucap.so"),
    "GPUCAP_FRACTION": "0.5",
    "GPUCAP_STATE_DIR": STATE.name,
}
PROCESSES = 5


def run(
    case: str,
    environment: dict[str, str] = CAPPED,
    command: tuple[str | Path, ...] = (PROGRAMS / "bench",),
) -> dict[str, float]:
    """One case's counters, from a process of its own, since the ledger's table never shrinks."""
    options = [f"--benchmark_filter=^{case}/", "--benchmark_format=json"]
    results = json.loads(subprocess.check_output([*command, *options], env=environment))
    result: dict[str, Any] = results["benchmarks"][0]
    if result.get("error_occurred"):
        sys.exit(f"{case}: {result['error_message']}")
    return result


def median_of(counter: str, case: str, **options: Any) -> float:
    """Over several processes, since each has the luck of its own memory layout."""
    return statistics.median(run(case, **options)[counter] for _ in range(PROCESSES))


def pair_row(what: str, case: str, most: float, **options: Any) -> Row:
    runs = [run(case, **options) for _ in range(PROCESSES)]
    baseline = statistics.median(each["baseline_ns"] for each in runs)
    ratio = statistics.median(each["baselines"] for each in runs)
    return what, ratio, most, f"baselines of {baseline:.0f} ns"


def allocation_rows() -> Iterator[Row]:
    yield pair_row("kernel launch", "launch", 0.15)
    kinds = "small", "pooled"
    for live, most in (10, 2), (100_000, 2), (1_000_000, 4):
        for kind in kinds:
            yield pair_row(f"{kind} pair, {live:,} live blocks", f"{kind}/{live}", most)
    yield pair_row("small pair, scattered over 100,000 blocks", "scattered", 2)
    for kind in kinds:
        yield pair_row(f"{kind} pair, two threads", f"{kind}_threads", 4)
    yield pair_row("large pair, shallow stack", "large", 8)

    group = CAPPED | {"GPUCAP_GROUP": "bench"}
    with ExitStack() as members:
        for _ in range(7):
            command = [str(PROGRAMS / "bench_worker"), "ready"]
            member = subprocess.Popen(
                command, env=group, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            members.enter_context(member)
            assert member.stdout and member.stdout.readline()
        for kind in kinds:
            yield pair_row(f"{kind} pair, in a group of 8", f"{kind}/10", 4, environment=group)

    python = (sys.executable, HERE / "under_python.py", PROGRAMS / "libbench_cases.so")
    yield pair_row("large pair, 60 native and 30 Python frames", "deep", 100, command=python)


def bookkeeping_rows() -> Iterator[Row]:
    copy, memory = run("copy"), run("host_memory")
    yield "copy functions that are hooked", copy["hooked"], 0, ""
    yield "heap for 100,000 blocks from 10,000 sites", memory["early_bytes"] / 2**20, 32, "MiB"
    yield "the same after 60,000 more sites", memory["late_bytes"] / 2**20, 32, "MiB"


def loader_rows() -> Iterator[Row]:
    yield "dlsym of another name", median_of("ratio", "lookup/other"), 1.2, "times"
    yield 'dlsym of another name starting "cu"', median_of("ratio", "lookup/similar"), 1.2, "times"
    yield "start of a process without CUDA", median_of("ratio", "start"), 1.25, "times"


def start_crowd(environment: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        simulated = environment | {
            "LD_LIBRARY_PATH": str(BUILD / "sim"),
            "GPUSIM_CARD": f"{folder}/card",
            "GPUSIM_DEVICES": "80G",
            "GPUSIM_INIT_DELAY_MS": "200",
        }
        start = time.perf_counter()
        crowd = [subprocess.Popen(PROGRAMS / "bench_worker", env=simulated) for _ in range(200)]
        if any([process.wait() for process in crowd]):
            sys.exit("a process of the crowd failed")
        return time.perf_counter() - start


def crowd_rows() -> Iterator[Row]:
    ratio = statistics.median(start_crowd(CAPPED) / start_crowd(PLAIN) for _ in range(45))
    yield "200 processes started at once (simulated GPU)", ratio, 1.2, "times"


def main() -> None:
    sweeps = partial(queue_rows, BUILD)
    for section in bookkeeping_rows, allocation_rows, loader_rows, crowd_rows, sweeps:
        for what, result, most, unit in section():
            verdict = "met" if result <= most else "MISSED"
            print(f"{what:<48}{result:7.3f} {unit:<20} at most {most:<6} {verdict}", flush=True)


with STATE:
    main()
