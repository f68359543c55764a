"""The vLLM recipe, with the corpus's imitation of vLLM's start in place of vLLM."""

import shlex
from pathlib import Path

import pytest
from machine import MiB
from servers import CAP, CARD, recipe, without_gpucap

IMITATION = Path(__file__).parents[1] / "corpus/programs/vllm_startup.py"
RECIPE = recipe("vLLM").replace("vllm serve", f"python {shlex.quote(str(IMITATION))}")
SHARE = 0.85


@pytest.fixture(autouse=True)
def frameworks(host):
    host.use("default")
    host.env["GPUSIM_CONTEXT_COST"] = "500M"


@pytest.mark.parametrize(
    "commands, total", [(RECIPE, CAP), (without_gpucap(RECIPE), CARD)], ids=["capped", "alone"]
)
def test_it_fills_its_share_of_what_it_sees(host, commands, total):
    host.shell(commands).finish()
    assert host.peak == pytest.approx(SHARE * total, abs=2 * MiB)
    assert not host.reports


def test_the_default_share_leaves_a_small_cap_no_room_for_the_context(host):
    job = host.shell(RECIPE.replace(f" --gpu-memory-utilization {SHARE}", ""))
    assert job.wait() != 0
    assert "only 0.88 is free" in job.stderr
