"""Separate servers fit one cap together."""

import pytest
from machine import GiB
from servers import (
    CAP,
    LLAMA_PORT,
    SECOND_LLAMA_PORT,
    Ollama,
    all_layers,
    answers,
    ask_llama,
    layers_on_gpu,
    recipe,
    without_gpucap,
)

IN_TURN = recipe("Two models under one cap")
WITH_OLLAMA = "\n".join([*IN_TURN.splitlines()[:-1], recipe("Two models under one cap", 1)])
AT_ONCE = recipe("Starting at the same moment")


def ask_both(job):
    ask_llama(job, SECOND_LLAMA_PORT)
    ask_llama(job)


def test_two_llama_servers_fit_their_group(host):
    job = host.shell(IN_TURN)
    ask_both(job)
    small, large = layers_on_gpu(job)
    assert small == all_layers("small") and 0 < large < all_layers("large")
    assert CAP // 2 < host.peak <= CAP
    assert not host.reports


@pytest.mark.parametrize(
    "commands",
    [IN_TURN.replace(" --group llm", ""), without_gpucap(IN_TURN)],
    ids=["no-group", "no-gpucap"],
)
def test_without_the_group_they_pass_the_cap_together(host, commands):
    ask_both(host.shell(commands))
    assert host.peak > CAP


def test_llama_server_and_ollama_fit_their_group(host):
    job = host.shell(WITH_OLLAMA)
    ollama = Ollama(host, job)
    ollama.ask("large")
    ask_llama(job, SECOND_LLAMA_PORT)
    assert layers_on_gpu(job)[0] == all_layers("small")
    assert 0 < ollama.shares_on_gpu["large"] < 1
    assert CAP - GiB < host.peak <= CAP
    assert not host.reports


def test_without_gpucap_llama_server_and_ollama_pass_the_cap_together(host):
    Ollama(host, host.shell(without_gpucap(WITH_OLLAMA))).ask("large")
    assert host.peak > CAP


def test_servers_with_a_part_each_can_start_at_once(host):
    job = host.shell(AT_ONCE)
    ask_both(job)
    first, second = layers_on_gpu(job)
    assert first == second > 0
    assert host.peak <= CAP
    assert not host.reports


def test_of_two_members_that_planned_for_the_same_memory_one_is_refused(host):
    """Planning apart from loading gives the order of a simultaneous start, without the race."""
    member = "gpucap run --fraction 0.5 --group llm --"
    plan = host.shell(f"{member} llama-fit-params --model large.gguf").finish().out.read_text()
    server = f"{member} llama-server --model large.gguf {plan.strip()}"
    first = host.shell(server)
    ask_llama(first)
    assert host.shell(f"{server} --port {SECOND_LLAMA_PORT}").wait() != 0
    assert host.refusals
    assert host.peak <= CAP
    assert answers(LLAMA_PORT, "/health")
