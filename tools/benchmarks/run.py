"""Runs the benchmarks, and prints each result beside its target: run.py BUILD."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BUILD = Path(sys.argv[1]).resolve()
PROGRAMS = BUILD / "tools/benchmarks"
STATE = tempfile.TemporaryDirectory()
PLAIN = {k: v for k, v in os.environ.items() if not k.startswith(("LD_", "GPUSIM_"))}
CAPPED = PLAIN | {
    "LD_PRELOAD": str(BUILD / "lib/libgpucap.so"),
    "GPUCAP_FRACTION": "0.5",
    "GPUCAP_STATE_DIR": STATE.name,
}
NANOSECONDS = {"ns": 1, "us": 1e3, "ms": 1e6}

Row = tuple[str, float, float, str]  # what, result, the most allowed, unit


class Run:
    """One process's results. A case's time is the quickest of its interleaved repetitions."""

    def __init__(
        self,
        cases: str,
        environment: dict[str, str] = CAPPED,
        command: tuple[str | Path, ...] = (PROGRAMS / "bench",),
        repetitions: int = 25,
    ) -> None:
        options = [
            f"--benchmark_filter={cases}",
            f"--benchmark_repetitions={repetitions}",
            "--benchmark_min_time=0.01",
            "--benchmark_enable_random_interleaving",
            "--benchmark_format=json",
        ]
        results = json.loads(subprocess.check_output([*command, *options], env=environment))
        self.results: list[dict[str, Any]] = [
            result for result in results["benchmarks"] if result["run_type"] == "iteration"
        ]
        for result in self.results:
            if result.get("error_occurred"):
                sys.exit(f"{result['name']}: {result['error_message']}")

    def time(self, case: str) -> float:
        return min(
            float(result["real_time"]) * NANOSECONDS[result["time_unit"]]
            for result in self.results
            if result["name"].startswith(f"{case}/")
        )

    def added(self, case: str, baseline: str = "baseline/hot") -> float:
        return (self.time(f"{case}/1") - self.time(f"{case}/0")) / self.time(baseline)

    def ratio(self, case: str) -> float:
        return self.time(f"{case}/1") / self.time(f"{case}/0")


def allocation_rows() -> Iterator[Row]:
    kinds = (("plain", "small"), ("pooled", "pooled"))
    # A process for each size, since the ledger's table never shrinks.
    for size, words, most in (("10", "10", 2), ("100k", "100,000", 2), ("1M", "1,000,000", 4)):
        run = Run(f"/hot|/{size}/")
        for case, kind in kinds:
            yield (
                f"{kind} pair, {words} live blocks",
                run.added(f"{case}/{size}"),
                most,
                "baselines",
            )
    cold = Run("/scattered").added("plain/scattered", "baseline/scattered")
    yield "small pair, scattered over 100,000 blocks", cold, 2, "baselines"
    run = Run("/hot|/threads/|/large/")
    for case, kind in kinds:
        yield f"{kind} pair, two threads", run.added(f"{case}/threads"), 4, "baselines"
    yield "large pair, shallow stack", run.added("plain/large"), 8, "baselines"
    print(f"(a baseline is {run.time('baseline/hot'):.0f} ns here)")

    group = CAPPED | {"GPUCAP_GROUP": "bench"}
    with ExitStack() as members:
        for _ in range(7):
            command = [str(PROGRAMS / "bench_worker"), "ready"]
            member = subprocess.Popen(
                command, env=group, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            members.enter_context(member)
            assert member.stdout and member.stdout.readline()
        run = Run("/hot|/10/", group)
    for case, kind in kinds:
        yield f"{kind} pair, in a group of 8", run.added(f"{case}/10"), 4, "baselines"

    python = (sys.executable, HERE / "under_python.py", PROGRAMS / "libbench_cases.so")
    run = Run("/hot|deep", command=python)
    yield "large pair, 60 native and 30 Python frames", run.added("deep"), 100, "baselines"


def bookkeeping_rows() -> Iterator[Row]:
    hot_path, memory = Run("hot_path|host_memory", repetitions=1).results[:2]
    if "hooked" in memory:
        hot_path, memory = memory, hot_path
    yield "launch and copy functions that are hooked", hot_path["hooked"], 0, ""
    yield "heap for 100,000 blocks from 10,000 sites", memory["early_bytes"] / 2**20, 32, "MiB"
    yield "the same after 60,000 more sites", memory["late_bytes"] / 2**20, 32, "MiB"


def loader_rows() -> Iterator[Row]:
    run = Run("lookup|start", repetitions=30)
    yield "dlsym of another name", run.ratio("lookup/other"), 1.2, "times"
    yield 'dlsym of another name starting "cu"', run.ratio("lookup/similar"), 1.2, "times"
    yield "start of a process without CUDA", run.ratio("start"), 1.25, "times"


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
    pairs = [(start_crowd(PLAIN), start_crowd(CAPPED)) for _ in range(15)]
    without, with_gpucap = map(min, zip(*pairs, strict=True))
    yield "200 processes started at once (simulated GPU)", with_gpucap / without, 1.2, "times"


def main() -> None:
    for section in bookkeeping_rows, allocation_rows, loader_rows, crowd_rows:
        for what, result, most, unit in section():
            verdict = "met" if result <= most else "MISSED"
            print(f"{what:<48}{result:7.3f} {unit:<10} at most {most:<6} {verdict}", flush=True)


with STATE:
    main()
