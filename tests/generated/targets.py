"""Finds the frameworks, and runs programs on one of them with or without gpucap."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
TESTS = HERE.parent
MODULES = {"pytorch": "torch", "tensorflow": "tensorflow", "jax": "jax"}
# The caller's settings would change what is compared, and some would bring in managed memory.
FOREIGN = ("GPUCAP_", "GPUSIM_", "TF_", "XLA_", "JAX_PLATFORM", "CUDA_DEVICE_MEMORY", "LD_PRELOAD")
FIND_MODULES = "import importlib.util as u, sys; print(*filter(u.find_spec, sys.argv[1:]))"
FIND_FREE = """
import ctypes
driver = ctypes.CDLL("libcuda.so.1")
context, free, total = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
driver.cuCtxSetCurrent(context)
assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
print(free.value >> 20)
"""


@dataclasses.dataclass
class Outcome:
    status: str  # "exit 0", "SIGSEGV" or "hang"
    said: list
    stderr: str = dataclasses.field(compare=False)
    seconds: float = dataclasses.field(compare=False)


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def list_sets():
    return output_of("bash", "-c", '. "$0"; list_sets', TESTS / "frameworks/sets.sh").split()


def simulated_python(build, name):
    """The command and the environment of a set's Python. This installs the set if need be."""
    entries = output_of(TESTS / "frameworks/simulate", build, f"--{name}", "env", "-0")
    env = dict(entry.split("=", 1) for entry in entries.split("\0")[:-1])
    return [str(TESTS / "support/offline"), "python"], env


def real_memory():
    """The first GPU's free MiB. The context that finds them ends with its process."""
    return int(output_of(sys.executable, "-c", FIND_FREE))


def frameworks_of(python, env):
    found = output_of(*python, "-c", FIND_MODULES, *MODULES.values(), env=env).split()
    return [framework for framework, module in MODULES.items() if module in found]


class Forker:
    """A forker.py, which starts at its first program."""

    def __init__(self, command, env, scratch):
        env = {name: value for name, value in env.items() if not name.startswith(FOREIGN)}
        self.command, self.scratch = command, scratch
        self.env = {
            **env,
            "XDG_CONFIG_HOME": str(scratch),
            "PYTHONHASHSEED": "0",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "TF_CPP_MIN_LOG_LEVEL": "2",
            "TF_ENABLE_ONEDNN_OPTS": "0",
        }
        self.process, self.lock = None, threading.Lock()

    def send(self, request):
        with self.lock:
            if not self.process:
                # A relative GPUCAP_LOG is found from where this starts.
                self.process = subprocess.Popen(
                    self.command, cwd=self.scratch, env=self.env, stdin=subprocess.PIPE, bufsize=0
                )
            self.process.stdin.write(json.dumps(request).encode() + b"\n")

    def run(self, program, env, seconds):
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            folder, started = Path(name), time.monotonic()
            (folder / "program.py").write_text(program)
            env = {**env, "GPUCAP_STATE_DIR": f"{name}/state"}
            self.send({"folder": name, "env": env, "seconds": seconds})
            while not (folder / "status").exists():
                if self.process.poll() is not None:
                    raise RuntimeError(f"{self.command} has ended")
                time.sleep(0.05)
            status, out, err = (
                (folder / each).read_text(errors="replace") for each in ("status", "out", "err")
            )
        return Outcome(status, out.splitlines(), err, time.monotonic() - started)

    def close(self):
        if self.process:
            self.process.stdin.close()
            self.process.wait()


class Target:
    """One framework of one set."""

    def __init__(self, set_name, framework, python, env, options, scratch):
        self.set, self.framework = set_name, framework
        modules = [
            "meanwhile",
            "native",
            "places",
            *([] if options.fresh else [f"with_{framework}"]),
        ]
        command = [*python, str(HERE / "forker.py"), *(f"parts.{name}" for name in modules)]
        self.alone, self.under_gpucap = (Forker(command, env, scratch) for _ in range(2))
        self.under_gpucap.env["LD_PRELOAD"] = str(options.library)
        self.quick = None

    def is_quick(self):
        """Whether a request that does not fit fails at once."""
        if self.quick is None:
            probe = f"from parts import say, with_{self.framework} as fw; say(fw.FAILS_AT_ONCE)"
            self.quick = self.alone.run(probe + "; import os; os._exit(0)", {}, 300).said == [
                "True"
            ]
        return self.quick

    def __str__(self):
        return f"{self.set} {self.framework}"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.alone.close()
        self.under_gpucap.close()


def find_targets(options, scratch):
    for name in ["real"] if options.gpu else options.set or list_sets():
        python, env = [sys.executable], os.environ
        if not options.gpu:
            python, env = simulated_python(options.build, name)
        for framework in frameworks_of(python, env):
            if framework in (options.framework or MODULES):
                yield Target(name, framework, python, env, options, scratch)
