"""`gpucap profile` finds who held the peak, and advises a cap that is right."""

import json

import pytest
from machine import GPUCAP, PROGRAMS, GiB, MiB

TORCH = "torch_profiled.py"


def profile_of(machine, *command, **env):
    output = machine.folder / "profile.json"
    machine.launch([GPUCAP, "profile", "--json", output, "--", *command], False, **env).finish()
    return json.loads(output.read_text())


def python(machine, program, *steps):
    return machine.python, PROGRAMS / program, "--raise", *steps


JOBS = {
    "fixed shapes": ((TORCH, "fixed_shapes"), {}),
    "growing lengths": ((TORCH, "growing_lengths"), {}),
    "growing lengths, expandable segments": (
        (TORCH, "growing_lengths"),
        {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    ),
    "growing lengths, async back end": (
        (TORCH, "growing_lengths"),
        {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
    ),
    "Keras": (("keras_profiled.py",), {"KERAS_BACKEND": "tensorflow"}),
    "TensorFlow, with gaps in its pool": (("tensorflow_profiled.py",), {}),
    "JAX": (("with_jax.py", "matmul", *["hold:400"] * 5, "conv"), {}),
    "JAX, with a pool little larger than its handles": (("with_jax.py", *["hold:128"] * 9), {}),
    "JAX, whose pool the floor makes smaller": (("with_jax.py", "add_up:128"), {}),
    "JAX, with a few large arrays": (("with_jax.py", "hold:500", "hold:300", "hold:400"), {}),
}


@pytest.mark.parametrize("job", JOBS)
def test_the_advised_cap_is_enough_and_a_quarter_less_is_not(machine, job):
    arguments, env = JOBS[job]
    command = python(machine, *arguments)
    profile = profile_of(machine, *command, **env)
    cap = profile["needed_cap"]
    assert profile["complete"] and profile["peak"] <= cap < 5 * GiB
    assert machine.launch(command, GPUCAP_LIMIT=cap, **env).wait() == 0
    assert machine.launch(command, GPUCAP_LIMIT=cap * 3 // 4, **env).wait() != 0


@pytest.mark.parametrize(
    ("step", "back_end"),
    [
        ("batches_of", "backend:native"),
        ("batches_of", "expandable_segments:True"),
        ("mixed_precision", "backend:native"),
        ("inference", "backend:native"),
        ("contrastive", "backend:native"),
        ("pairwise_distances", "backend:native"),
        ("two_passages_for_each_query", "backend:native"),
        ("all_triplets", "backend:native"),
        ("staged_tokens", "backend:native"),
        ("as_wide_as_the_batch", "backend:native"),
        ("as_long_as_the_batch", "backend:native"),
    ],
)
def test_the_batch_can_grow_as_much_as_is_said_and_not_by_half_more(machine, step, back_end):
    machine.env.update(GPUCAP_LIMIT="3G", PYTORCH_CUDA_ALLOC_CONF=back_end)
    largest = int(12 * profile_of(machine, *python(machine, TORCH, f"{step}:12"))["batch_scale"])
    assert machine.start(TORCH, "--raise", f"{step}:{largest}").wait() == 0
    too_large = machine.start(TORCH, "--raise", f"{step}:{largest * 3 // 2}")
    assert too_large.wait() == 1 and "OutOfMemoryError" in too_large.stderr


@pytest.mark.parametrize("frameworks", ["default", "newest"])
def test_the_peak_is_split_into_kinds(machine, frameworks):
    profile = profile_of(machine.use(frameworks), *python(machine, TORCH, "fixed_shapes"))
    kinds, weights, each_output = profile["kinds"], 6 * (4 * MiB + 4096), 200 * MiB
    assert sum(kinds.values()) == profile["peak"]
    assert (kinds["weights"], kinds["optimizer"]) == (weights, 2 * weights)
    # The peak comes as the backward pass begins.
    assert 0 < kinds["gradients"] < weights / 2
    assert 7 * each_output <= kinds["activations"] < 9 * each_output


@pytest.mark.parametrize("frameworks", ["default", "newest"])
def test_each_tensor_has_the_line_that_made_it(machine, frameworks):
    profile = profile_of(machine.use(frameworks), *python(machine, TORCH, "reuse_a_segment"))
    source = (PROGRAMS / TORCH).read_text().splitlines()
    made = {
        source[holder["python"][0]["line"] - 1].split()[0]: holder["bytes"]
        for holder in profile["holders"]
        if holder["python"]
    }
    assert made == {"first": 900 * MiB, "second": 200 * MiB}
    assert sum(holder["bytes"] for holder in profile["holders"]) == profile["peak"]
    assert profile["kinds"] == {"other": profile["peak"]} and profile["batch_scale"] is None


def test_each_child_is_covered_and_only_the_one_that_leaks_grows(machine):
    script = 'RANK=0 "$@" fixed_shapes && RANK=1 "$@" leak'
    profile = profile_of(machine, "sh", "-c", script, "sh", *python(machine, TORCH))
    grows = {each["rank"]: each["growth"] is not None for each in profile["processes"]}
    assert grows == {0: False, 1: True}


def test_a_job_that_failed_is_advised_no_cap(machine):
    command = python(machine, TORCH, "fixed_shapes")
    job = machine.launch([GPUCAP, "profile", "--limit", "1G", "--", *command], False)
    assert job.wait() == 1
    assert "since the job ran out of memory" in job.stderr
    assert "--limit" not in job.stderr
