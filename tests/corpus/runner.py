"""Runs one program of the corpus on a fresh simulated card, and gathers what it did."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from machine import BUILD, Machine

HERE = Path(__file__).parent
OFFLINE = HERE.parent / "support/offline"
CACHE = Path(os.environ["CORPUS_CACHE"])
GPUCAP = BUILD / "lib/libgpucap.so"

NO_TELEMETRY = {
    "DO_NOT_TRACK": 1,
    "GOPROXY": "off",
    "GOTELEMETRY": "off",
    "DEBUGINFOD_URLS": "",
    "HF_HUB_DISABLE_TELEMETRY": 1,
    "HF_HUB_OFFLINE": 1,
    "OLLAMA_NO_CLOUD": 1,
    "ORT_DISABLE_TELEMETRY": 1,
    "WANDB_MODE": "disabled",
}
SHARED_CACHES = {
    "CUPY_CACHE_DIR": CACHE / "compiled/cupy",
    "GOCACHE": CACHE / "compiled/go",
    "TORCHINDUCTOR_CACHE_DIR": CACHE / "compiled/inductor",
    "TRITON_CACHE_DIR": CACHE / "compiled/triton",
}

# The prefix of a log line in the style of glog, which XLA and PyTorch use: the time and the thread.
# PyTorch does not pad the month, so its date has three digits until October.
GLOG_PREFIX = r"^\[?[IWEF]\d{3,4} [\d:.]+ +(?:[\d.]+ +)?\d*"
DATE_AND_TIME = r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d[\d.,]*"


@dataclass(frozen=True)
class Program:
    name: str
    # A shell command. It runs in an empty folder, and $P is the folder programs/.
    command: str
    # A pattern in the output that only the simulated card of 8 GiB can have put there.
    shows: str = "total: 8192 MiB"
    # A shell command that runs once and without gpucap. It leaves its results in $BUILT.
    build: str = ""
    # Patterns of what differs between any two runs, such as times and pids.
    varies: tuple[str, ...] = ()
    # LD_PRELOAD, for a program that has a preload of its own.
    preloads: tuple = (GPUCAP,)
    # The set in tests/frameworks/sets.sh that gives its Python and its CUDA. "newest" has CUDA 13.
    frameworks: str = "default"
    # False for a program that only looks at the GPU.
    makes_context: bool = True
    env: dict = field(default_factory=dict)
    # What makes it size itself under a cap as it does on a card of that size.
    under_cap: dict = field(default_factory=dict)

    def __str__(self):
        return self.name


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    peak: int  # of all the program's processes together, by the simulator's books


class Runner:
    def __init__(self, program, folder):
        self.program = program
        self.folder = folder
        self.env = {"P": HERE / "programs", "BUILT": folder, **NO_TELEMETRY, **SHARED_CACHES}
        if program.build:
            env = {**os.environ, **{name: str(value) for name, value in self.env.items()}}
            command = [OFFLINE, "sh", "-ec", program.build]
            subprocess.run(command, env=env, cwd=folder, check=True)

    def without_gpucap(self, card):
        return self.run(
            [each for each in self.program.preloads if each != GPUCAP], GPUSIM_DEVICES=card
        )

    def with_gpucap(self, card, **settings):
        return self.run(self.program.preloads, GPUSIM_DEVICES=card, **settings)

    def run(self, preloads, **settings):
        folder = Path(tempfile.mkdtemp(dir=self.folder, prefix="run"))
        machine = Machine(folder).use(self.program.frameworks)
        machine.env.update(
            self.env,
            HOME=folder,
            PATH=f"{machine.env['PATH']}:{CACHE}/site-packages/bin",
            PYTHONPATH=f"{machine.env['PYTHONPATH']}:{CACHE}/site-packages",
            PYTHONHASHSEED=0,
            # Only the run that first compiles a module would give these.
            PYTHONWARNINGS="ignore::SyntaxWarning",
            LD_PRELOAD=":".join(map(str, preloads)) or None,
            # As for a user, whatever gpucap has to say goes to standard error.
            GPUCAP_LOG=None,
            GPUCAP_LOG_FORMAT=None,
        )
        command = ["env", "-C", folder, OFFLINE, "bash", "-ec", self.program.command]
        try:
            job = machine.launch(command, **self.program.env, **settings)
            status = job.wait()
        finally:
            machine.close()
        stdout, stderr = (
            self.normalise(text, folder) for text in (job.out.read_text(), job.stderr)
        )
        return Outcome(status, stdout, stderr, machine.peak)

    def normalise(self, text, folder):
        for pattern in [re.escape(str(folder)), GLOG_PREFIX, DATE_AND_TIME, *self.program.varies]:
            text = re.sub(pattern, "*", text, flags=re.MULTILINE)
        return text
