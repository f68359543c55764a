#!/usr/bin/env python3
"""Checks gpucap against this machine's GPU 0, and prints one table."""

import argparse
import collections
import importlib
import shutil
import sys
import tempfile
import time
from pathlib import Path

from device import describe
from harness import CHECKS, Machine, mib
from nvidia_api import GIB, MIB, Missing

HERE = Path(__file__).resolve().parent
SECTIONS = ("cap", "handles", "sharing", "frameworks", "contract", "cost")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--prefix",
        type=Path,
        default=HERE if (HERE / "lib").is_dir() else HERE.parents[1] / "build",
        help="the folder with bin/gpucap and lib/libgpucap.so (default: %(default)s)",
    )
    parser.add_argument(
        "--python",
        action="append",
        help="an interpreter with frameworks or NVIDIA's wheels; repeatable (default: this one)",
    )
    parser.add_argument("--fill", action="store_true", help="also run what fills the device")
    parser.add_argument("--time", action="store_true", help="also measure what gpucap costs")
    parser.add_argument(
        "--only", action="append", metavar="TEXT", help="rows whose title has this text; repeatable"
    )
    return parser.parse_args()


def judge(machine, function, arguments):
    try:
        detail = function(machine, *arguments)
        return getattr(detail, "verdict", "pass"), detail
    except Missing as missing:
        return "skipped", str(missing)
    except Exception as error:
        return "FAIL", " ".join(str(error).split()) or type(error).__name__
    finally:
        machine.end_processes()


def main():
    started = time.monotonic()
    args = parse_arguments()
    logs = Path(tempfile.mkdtemp(prefix="gpucap-hardware-"))
    pythons = args.python or [sys.executable]
    machine = Machine(args.prefix.resolve(), pythons, args.fill, args.time, logs)
    if not machine.library.exists():
        sys.exit(f"There is no {machine.library}. Build first, or pass --prefix.")
    try:
        device = machine.run(describe, gpucap=False)
    except (Missing, RuntimeError) as error:
        sys.exit(f"No usable GPU: {error}")
    machine.cap = min(4 * GIB, device["free"] * 3 // 4 // (256 * MIB) * (256 * MIB))
    if machine.cap < 2 * GIB:
        sys.exit(f"The suite needs 3 GiB free on the device, which has {mib(device['free'])}.")

    label = "SIMULATED GPU, not hardware" if device["simulated"] else "hardware"
    print(f"{label}: {device['name']}, {mib(device['total'])}, CUDA {device['version']} driver,")
    print(f"glibc {device['glibc']}; checks use a cap of {mib(machine.cap)}\n")

    for section in SECTIONS:
        importlib.import_module(f"check_{section}")
    texts = [text.lower() for text in args.only or [""]]
    rows = [row for row in CHECKS if any(text in row[0].lower() for text in texts)]
    if not rows:
        sys.exit(f"No row has {' or '.join(texts)} in its title.")
    width = max(len(title) for title, *_ in rows)
    counts = collections.Counter()
    for title, function, arguments in rows:
        verdict, detail = judge(machine, function, arguments)
        counts[verdict] += 1
        print(f"{title:{width}}  {verdict:9}  {detail}", flush=True)

    notes = ", ".join(f"{counts[v]} {v.lower()}" for v in ("measured", "confirmed", "DIFFERS"))
    print(f"\n{label}; {time.monotonic() - started:.0f} s; findings: {notes}")
    if counts["FAIL"]:
        print(f"Logs are in {logs}")
    else:
        shutil.rmtree(logs)
    print(f"{counts['pass']} passed, {counts['FAIL']} failed, {counts['skipped']} skipped")
    return 1 if counts["FAIL"] else 0


if __name__ == "__main__":
    sys.exit(main())
