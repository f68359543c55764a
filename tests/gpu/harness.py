"""Runs the parts of a check in processes of their own, with gpucap or without."""

import importlib
import inspect
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from nvidia_api import MIB, Missing

CHECKS = []
MARK = "\0result "
# Seconds for one step: only a hang takes this long.
TIME_LIMIT = 600


class Note(str):
    """A finding that is neither a pass nor a failure."""

    verdict = "measured"


class Confirmed(Note):
    verdict = "confirmed"


class Differs(Note):
    verdict = "DIFFERS"


def check(title, cases=None):
    """Registers a row, or one for each case. It returns its detail, and fails by raising."""

    def register(function):
        for case in cases or [None]:
            CHECKS.append((title.format(case), function, [] if case is None else [case]))
        return function

    return register


def mib(size):
    return f"{size / MIB:.0f} MiB"


class Process:
    """Runs a function. A generator stops at each yield until `next` is called again."""

    def __init__(self, python, function, arguments, env, folder):
        self.folder = folder
        self.waiting = False
        with open(folder / "stderr", "w") as stderr:
            self.child = subprocess.Popen(
                [python, __file__, function.__module__, function.__name__, json.dumps(arguments)],
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )

    def next(self):
        watchdog = threading.Timer(TIME_LIMIT, self.child.kill)
        watchdog.start()
        try:
            return self.advance()
        finally:
            watchdog.cancel()

    def advance(self):
        if self.waiting:
            print(file=self.child.stdin, flush=True)
        self.waiting = True
        for line in self.child.stdout:
            if MARK in line:
                reply = json.loads(line.partition(MARK)[2])
                if "missing" in reply:
                    raise Missing(reply["missing"])
                return reply["value"]
        status = self.child.wait()
        last_words = (self.folder / "stderr").read_text(errors="replace").strip().splitlines()[-1:]
        raise RuntimeError(f"status {status}: {''.join(last_words)} (see {self.folder})")

    def events(self, kind):
        log = self.folder / "events.jsonl"
        events = map(json.loads, log.read_text().splitlines() if log.exists() else [])
        return [event for event in events if event["event"] == kind]

    def kill(self):
        self.child.kill()
        self.child.communicate()


class Machine:
    """What the checks are given: the binaries, a cap that fits the device, and the interpreters."""

    def __init__(self, prefix, pythons, may_fill, may_time, logs):
        self.library = prefix / "lib/libgpucap.so"
        self.command = prefix / "bin/gpucap"
        self.pythons = pythons
        self.may_fill = may_fill
        self.may_time = may_time
        self.logs = logs
        self.cap = 0
        self.processes = []
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("GPUCAP_")}
        self.env["GPUCAP_STATE_DIR"] = str(logs / "state")

    def start(self, function, *arguments, python=None, gpucap=True, env=(), **settings):
        """Settings are gpucap's, in lower case and without the prefix."""
        folder = Path(tempfile.mkdtemp(prefix=f"{function.__name__}-", dir=self.logs))
        env = {**self.env, **dict(env)}
        if gpucap:
            log = {"log": folder / "events.jsonl", "log_format": "json"}
            settings = {"limit": self.cap, "nvml": "real", **log, **settings}
            env.update({f"GPUCAP_{name.upper()}": str(value) for name, value in settings.items()})
            env["LD_PRELOAD"] = str(self.library)
        self.processes.append(Process(python or self.pythons[0], function, arguments, env, folder))
        return self.processes[-1]

    def run(self, function, *arguments, **options):
        """Returns the function's value. The process has ended, and is at `self.last`."""
        self.last = self.start(function, *arguments, **options)
        try:
            return self.last.next()
        finally:
            self.processes.pop().kill()

    def gpucap(self, *arguments):
        command = [str(part) for part in (self.command, *arguments)]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"gpucap {arguments[0]}: {done.stdout}{done.stderr}"
        return done.stdout

    def need_fill(self):
        if not self.may_fill:
            raise Missing("fills the device: pass --fill")

    def need_time(self):
        if not self.may_time:
            raise Missing("takes minutes on an idle machine: pass --time")

    def end_processes(self):
        while self.processes:
            self.processes.pop().kill()


def serve(module, function, arguments):
    def reply(**message):
        print(MARK + json.dumps(message), flush=True)
        sys.stdin.readline()

    try:
        result = getattr(importlib.import_module(module), function)(*json.loads(arguments))
        for value in result if inspect.isgenerator(result) else [result]:
            reply(value=value)
    except Missing as missing:
        reply(missing=str(missing))


if __name__ == "__main__":
    serve(*sys.argv[1:])
