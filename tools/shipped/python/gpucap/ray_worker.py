"""Holds a Ray worker to the `num_gpus` of its task or actor.

ray_starter.py calls this, and may come from a driver with another version of gpucap. So `start`
and the arguments of the function that it returns must stay as they are.
"""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Callable, Dict

import gpucap


def start() -> Callable[[float, bool, object], object]:
    """Returns the function to call before each task, or raises an error that says why not."""
    try:
        gpucap.set_cap(None)
    except gpucap.NotActiveError:
        _restart_with_library()
    if not gpucap.is_active():
        raise RuntimeError("GPUCAP_DISABLE is set")
    return _Worker().before_task


def _restart_with_library() -> None:
    """Replaces this process with the same command. Ray has not yet heard from it."""
    library = gpucap.library_path()
    if re.search("[ :$]", library):
        raise RuntimeError(f"LD_PRELOAD cannot hold the space, colon or $ in {library}")
    preloads = os.environ.get("LD_PRELOAD", "").replace(":", " ").split()
    if library in preloads:
        raise RuntimeError(f"{library} could not be loaded, or is too old")
    others = [path for path in preloads if not Path(path).name.startswith("libgpucap.so")]
    environment = {
        **os.environ,
        "LD_PRELOAD": ":".join([*others, library]),
        # A program built with AddressSanitizer would refuse to start under any preload.
        "ASAN_OPTIONS": _joined(":", os.environ.get("ASAN_OPTIONS"), "verify_asan_link_order=0"),
    }
    # Unlike sys.argv, this has the interpreter's own options.
    arguments = Path("/proc/self/cmdline").read_bytes().split(b"\0")[1:-1]
    os.execve(sys.executable, [os.fsencode(sys.executable), *arguments], environment)


def _joined(separator: str, existing: str | None, more: str) -> str:
    return existing + separator + more if existing else more


def _has_variable(pattern: str) -> bool:
    return any(value and re.fullmatch(pattern, name) for name, value in os.environ.items())


class _Worker:
    def __init__(self) -> None:
        self._is_actor = False
        self._has_had_share = False
        # set_cap replaces a process's own cap, but stays inside its group's. A group of this worker
        # alone therefore keeps num_gpus from raising a cap that the user has set.
        if _has_variable(r"GPUCAP_(FRACTION|LIMIT)(_\d+)?") and not _has_variable("GPUCAP_GROUP"):
            os.environ["GPUCAP_GROUP"] = f"ray-worker-{os.urandom(4).hex()}"
        # GPUCAP_FRACTION would change a group's cap, and override HAMi's limit.
        is_limited = _has_variable(r"GPUCAP_GROUP|CUDA_DEVICE_MEMORY_LIMIT(_\d+)?")
        self._variable = "GPUCAP_WITHIN" if is_limited else "GPUCAP_FRACTION"
        self._first_value = os.environ.get(self._variable)

    def before_task(self, gpus: float, is_actor: bool, for_ray: object) -> object:
        """Returns a value equal to `for_ray`, which Ray holds until the task is over."""
        if self._is_actor:  # its methods keep what it was created with
            return for_ray
        self._is_actor = is_actor
        self._restore_variable()
        if 0 < gpus < 1:
            self._cap_at(f"{gpus:g}")
        else:
            self._lift_cap()
        if gpus and not is_actor:
            if isinstance(for_ray, dict):
                return _TrimmingDict(for_ray)
            if isinstance(for_ray, bool):
                return _TrimmingFlag(for_ray)
        return for_ray

    def _cap_at(self, share: str) -> None:
        gpucap.set_cap(share, name="num_gpus")
        self._has_had_share = True
        # Programs that the task starts take their cap from the environment.
        if self._variable == "GPUCAP_WITHIN":
            os.environ[self._variable] = _joined(";", self._first_value, f"FRACTION={share}")
        else:
            os.environ[self._variable] = share

    def _lift_cap(self) -> None:
        gpucap.set_cap(None)
        # The library keeps the variables that it saw when CUDA started, an earlier task's included.
        usage = gpucap.usage() if self._has_had_share else None
        if usage and usage.capped:
            gpucap.set_cap("100%", name="num_gpus")

    def _restore_variable(self) -> None:
        if self._first_value is None:
            os.environ.pop(self._variable, None)
        else:
            os.environ[self._variable] = self._first_value


class _TrimWhenDropped:
    """Gives the caches back after a task, before Ray gives its share to another worker."""

    def __del__(self) -> None:
        gpucap.trim()


# What Ray holds is a flag or a dict, depending on its version.
class _TrimmingFlag(int, _TrimWhenDropped):
    pass


class _TrimmingDict(Dict[str, object], _TrimWhenDropped):
    pass
