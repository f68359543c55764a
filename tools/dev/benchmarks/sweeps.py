"""Measures `gpucap run --queue` on two simulated cards of 8 GiB."""

import json
import os
import random
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from harness import Result, Row, Setup

Job = subprocess.Popen[bytes]

CONTEXT_MIB = 300


class Server:
    def __init__(self, setup: Setup, folder: str) -> None:
        self.setup = setup
        self.environment = {
            "LD_LIBRARY_PATH": str(setup.build / "sim"),
            "GPUSIM_CARD": f"{folder}/card",
            "GPUSIM_DEVICES": "8G,8G",
            "GPUCAP_STATE_DIR": folder,
            "GPUCAP_RESERVE": "0",
        }

    def start(self, cap_mib: int, milliseconds: int, device: int | None = None) -> Job:
        """Queues a trial that takes its whole cap, or starts it on a device that was worked out."""
        flags = [f"--limit={cap_mib}M", *(["--queue"] if device is None else [])]
        trial = self.setup.programs / "bench_trial"
        size = (cap_mib - CONTEXT_MIB) // 8 * 8
        chosen = {} if device is None else {"CUDA_VISIBLE_DEVICES": str(device)}
        return subprocess.Popen(
            [self.setup.prefix / "bin/gpucap", "run", *flags, trial, str(size), str(milliseconds)],
            env=self.environment | chosen,
            stderr=subprocess.DEVNULL,
        )

    def waiting(self) -> int:
        command = [str(self.setup.prefix / "bin/gpucap"), "ps", "--json", "--all"]
        return len(json.loads(subprocess.check_output(command, env=self.environment))["queue"])


@contextmanager
def new_server(setup: Setup) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Server(setup, folder)


def sweep_seconds(setup: Setup, queued: bool) -> float:
    """Twelve trials of 2.25 GiB and 3 s. By hand, each card has three slots of two trials."""
    with new_server(setup) as server, ThreadPoolExecutor(12) as slots:

        def run_slot(slot: int) -> int:
            turns, device = (1, None) if queued else (2, slot % 2)
            return sum(server.start(2304, 3000, device).wait() != 0 for _ in range(turns))

        start = time.perf_counter()
        if sum(slots.map(run_slot, range(12 if queued else 6))):
            raise SystemExit("a trial of the sweep failed")
        return time.perf_counter() - start


def waiters_cpu_seconds(jobs: list[Job]) -> float:
    return sum(int(Path(f"/proc/{job.pid}/schedstat").read_text().split()[0]) for job in jobs) / 1e9


class Crowd(NamedTuple):
    waiting: Result
    handover: Result
    failed: Result


def run_crowd(setup: Setup) -> Crowd:
    """A thousand jobs of mixed sizes wait behind two that fill the cards, and then run."""
    rng = random.Random(1)
    with new_server(setup) as server:
        blockers = [server.start(8000, 1_000_000) for _ in range(2)]
        time.sleep(1)
        jobs = [server.start(rng.choice([1024, 2304, 4096, 7168]), 100) for _ in range(1000)]
        deadline = time.perf_counter() + 120
        while server.waiting() < len(jobs):
            if time.perf_counter() > deadline:
                for job in jobs + blockers:
                    job.kill()
                raise SystemExit("not all jobs have joined the queue")
            time.sleep(0.5)
        time.sleep(5)

        killed = set()
        start, used = time.perf_counter(), waiters_cpu_seconds(jobs)
        for job in rng.sample(jobs, 30):
            os.kill(job.pid, signal.SIGKILL)  # It stays a zombie, whose time can still be read.
            killed.add(job)
            time.sleep(1)
        share = (waiters_cpu_seconds(jobs) - used) / (time.perf_counter() - start)

        start = time.perf_counter()
        blockers[0].kill()
        waiting = sum(job not in killed for job in jobs)
        while not any(job.poll() == 0 for job in jobs[:50]):
            time.sleep(0.01)
        handover = time.perf_counter() - start

        blockers[1].kill()
        deadline = time.perf_counter() + waiting
        while (
            alive := [job for job in jobs if job.poll() is None]
        ) and time.perf_counter() < deadline:
            for job in rng.choice(alive[:6]), rng.choice(alive):
                job.kill()
                killed.add(job)
            time.sleep(0.5)
        for job in alive:
            job.kill()
        failed = [job for job in jobs if job.wait() != 0 and job not in killed]
        for job in blockers:
            job.wait()
    return Crowd(Result(100 * share, "% of a core"), Result(handover, "s"), Result(len(failed)))


def sweep_ratio(setup: Setup) -> Result:
    rounds = range(setup.repeats(3))
    ratios = (sweep_seconds(setup, True) / sweep_seconds(setup, False) for _ in rounds)
    return Result(statistics.median(ratios), "times")


def queue_rows(setup: Setup) -> Iterator[Row]:
    yield Row("a queued sweep against slots by hand", 1.15, partial(sweep_ratio, setup))
    crowd = cache(partial(run_crowd, setup))
    yield Row("1,000 waiting jobs, one killed each second", 5, lambda: crowd().waiting)
    yield Row("from a kill to the end of the next 0.1 s job", 1, lambda: crowd().handover)
    yield Row("of those jobs, overbooked or starved", 0, lambda: crowd().failed)
