"""Installs conda-forge packages into a folder, with no conda program and no root."""

from __future__ import annotations

import argparse
import asyncio
import sys
from pathlib import Path

import rattler


async def create(prefix: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=prefix.parent / "conda-packages",
        show_progress=sys.stderr.isatty(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", nargs="+", metavar="SPEC")
    args = parser.parse_args()

    stamp = args.prefix / "specs.txt"
    wanted = " ".join(args.specs)
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing from conda-forge into {args.prefix}: {wanted}", flush=True)
    asyncio.run(create(args.prefix.resolve(), args.specs))
    stamp.write_text(wanted)


if __name__ == "__main__":
    main()
