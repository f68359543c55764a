"""What the programs share. Each argument of theirs is a step: a function's name, then any numbers
after colons, as in `hold:512`. Sizes are in MiB. Any other word is a pause. Options, as in
`--limit=100`, apply before the first step; with `--raise`, a step's error ends the program."""

import ctypes
import json
import select
import sys
import time

MiB = 1 << 20


def say(**facts):
    # One write, since ranks share their output and torchrun leaves it unbuffered.
    print(json.dumps(facts) + "\n", end="", flush=True)


def pause(mark):
    say(**{mark: True})
    sys.stdin.readline()


def has_input():
    return bool(select.select([sys.stdin], [], [], 0)[0])


def rest(mark):
    """A pause in which the main thread sleeps, runs Python code, or is in C code with the GIL."""
    say(**{mark: True})
    if mark == "keeping_gil":
        ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)
        return
    while not has_input():
        if mark == "sleeping":
            time.sleep(1)
        else:
            sum(range(100_000))
    sys.stdin.readline()


def option(name):
    """The value of each use of `--name`."""
    uses = (argument.partition("=") for argument in sys.argv[1:])
    return [value for key, _, value in uses if key == f"--{name}"]


def take_all(allocate, refusal, sizes):
    """Allocates each size until it is refused. Returns the blocks and their bytes."""
    blocks, total = [], 0
    for size in sizes:
        try:
            while True:
                blocks.append(allocate(size * MiB))
                total += size * MiB
        except refusal as error:
            say(refusal=f"{type(error).__name__}: {error}")
    return blocks, total


def run_steps(steps):
    """Says each step's outcome under its name: "ok", or the error."""
    for argument in sys.argv[1:]:
        name, *numbers = argument.split(":")
        if name.startswith("--"):
            continue
        if name not in steps:
            (rest if name in ("sleeping", "computing", "keeping_gil") else pause)(name)
            continue
        try:
            steps[name](*map(int, numbers))
            say(**{name: "ok"})
        except Exception as error:
            if option("raise"):
                raise
            say(**{name: f"{type(error).__name__}: {error}"})
