"""Ollama plans to the cap, by hand and as a service."""

import os
import re
import subprocess
from urllib.error import HTTPError

import pytest
import recipes
from machine import GPUCAP, GiB, MiB
from servers import CAP, CARD, OLLAMA, PAGE, Ollama, recipe, without_gpucap

RECIPE = recipe("Ollama")
# A model runs on llama.cpp, where Ollama estimates its needs, or on Ollama's own engine, which
# measures them.
both_engines = pytest.mark.parametrize("new_engine", [0, 1], ids=["llama.cpp", "own-engine"])


def assert_plans_to_the_cap(host, job):
    ollama = Ollama(host, job)
    ollama.ask("large")
    assert re.search(r'inference compute.* library=CUDA .* total="4.0 GiB"', job.stderr)
    assert 0 < ollama.shares_on_gpu["large"] < 1
    assert CAP - GiB < host.peak <= CAP
    assert not host.reports


@both_engines
def test_without_gpucap_it_takes_more_than_the_cap(host, new_engine):
    ollama = Ollama(host, host.shell(without_gpucap(RECIPE), OLLAMA_NEW_ENGINE=new_engine))
    ollama.ask("large")
    assert ollama.shares_on_gpu == {"large": 1}
    assert host.peak > CAP


@both_engines
def test_it_plans_to_the_cap(host, new_engine):
    job = host.shell(RECIPE, OLLAMA_NEW_ENGINE=new_engine)
    assert_plans_to_the_cap(host, job)
    assert ("starting ollama engine" in job.stderr) == bool(new_engine)


@both_engines
def test_two_models_fit_the_cap_together(host, new_engine):
    ollama = Ollama(host, host.shell(RECIPE, OLLAMA_NEW_ENGINE=new_engine))
    ollama.ask("small")
    one = host.used
    ollama.ask("other")
    assert ollama.shares_on_gpu == {"small": 1, "other": 1}
    assert one + GiB < host.used <= host.peak <= CAP
    assert not host.reports


def test_a_model_that_does_not_fit_beside_another_replaces_it(host):
    ollama = Ollama(host, host.shell(RECIPE))
    ollama.ask("small")
    ollama.ask("large")
    assert list(ollama.shares_on_gpu) == ["large"]
    assert host.peak <= CAP
    assert not host.reports


def test_without_gpucap_both_stay_and_pass_the_cap(host):
    ollama = Ollama(host, host.shell(without_gpucap(RECIPE)))
    ollama.ask("small")
    ollama.ask("large")
    assert ollama.shares_on_gpu == {"small": 1, "large": 1}
    assert host.peak > CAP


# Its context, cuBLAS handle and kernels take more than Ollama leaves for them.
COSTLY_CARD = {"GPUSIM_PROFILE": "rtx3090"}


@pytest.mark.parametrize(
    "commands, card", [(RECIPE, CARD), (without_gpucap(RECIPE), CAP)], ids=["capped", "small-card"]
)
def test_its_margin_can_be_too_small_with_or_without_gpucap(host, commands, card):
    ollama = Ollama(host, host.shell(commands, GPUSIM_DEVICES=card, **COSTLY_CARD))
    with pytest.raises(HTTPError):
        ollama.ask("large")
    assert "failed to allocate compute buffers" in ollama.job.stderr


def test_its_overhead_cures_that(host):
    job = host.shell(RECIPE, OLLAMA_GPU_OVERHEAD=512 * MiB, **COSTLY_CARD)
    assert_plans_to_the_cap(host, job)


def test_too_many_layers_are_refused_and_the_servers_log_says_so(host):
    job = host.shell(RECIPE, GPUCAP_LOG=None, GPUCAP_LOG_FORMAT=None)
    with pytest.raises(HTTPError):
        Ollama(host, job).ask("large", num_gpu=99)
    assert re.search(r"gpucap\[\d+\]: refused .* cap of 4.00 GiB", job.stderr)
    assert host.peak <= CAP


def test_the_default_context_follows_the_cap(host):
    job = host.shell(RECIPE, GPUSIM_DEVICES="80G")
    Ollama(host, job)
    assert re.search(r'total_vram="40.0 GiB" default_num_ctx=32768', job.stderr)


def command_of_service(folder, drop_in):
    """What systemd would start, once it has merged the drop-in into a unit like the installer's."""
    (folder / "ollama.service").write_text(f"[Service]\nExecStart={OLLAMA} serve\n")
    (folder / "ollama.service.d").mkdir()
    (folder / "ollama.service.d/override.conf").write_text(drop_in)
    env = {**os.environ, "SYSTEMD_UNIT_PATH": folder, "SYSTEMD_LOG_LEVEL": "debug"}
    verify = ["systemd-analyze", "verify", "--recursive-errors=no", "ollama.service"]
    unit = subprocess.check_output(verify, env=env, text=True)
    (command,) = re.findall("Command Line: (.*)", unit)
    return command


def test_the_service_plans_to_the_cap(host):
    drop_in = recipes.block(PAGE, "Ollama as a service", "ini")
    drop_in = drop_in.replace("/usr/bin/gpucap", str(GPUCAP))
    drop_in = drop_in.replace("/usr/local/bin/ollama", str(OLLAMA))
    assert_plans_to_the_cap(host, host.shell(command_of_service(host.folder, drop_in)))
