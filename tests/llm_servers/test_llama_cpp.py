"""llama-server plans to the cap, and its own settings act as the docs say."""

from machine import GiB, MiB
from servers import (
    CAP,
    LLAMA_PORT,
    all_layers,
    answers,
    ask_llama,
    layers_on_gpu,
    recipe,
    request,
    without_gpucap,
)

RECIPE = recipe("llama.cpp")
MARGIN = GiB
# More than a layer, which is the step of a plan.
SLACK = 128 * MiB


def test_without_gpucap_it_takes_more_than_the_cap(host):
    job = host.shell(without_gpucap(RECIPE))
    ask_llama(job)
    assert layers_on_gpu(job) == [all_layers("large")]
    assert host.peak > CAP


def test_it_plans_to_the_cap(host):
    job = host.shell(RECIPE)
    ask_llama(job)
    assert 0 < layers_on_gpu(job)[0] < all_layers("large")
    assert abs(host.peak - (CAP - MARGIN)) < SLACK
    assert not host.reports


def test_a_smaller_margin_uses_more_of_the_cap(host):
    ask_llama(host.shell(f"{RECIPE} --fit-target 256"))
    assert abs(host.peak - (CAP - 256 * MiB)) < SLACK
    assert not host.reports


def test_too_many_layers_are_refused(host):
    assert host.shell(f"{RECIPE} -ngl 99").wait() != 0
    assert host.refusals
    assert host.peak <= CAP


def test_unified_memory_plans_past_the_cap_and_is_refused(host):
    # A small card, so that any host has more free memory than the cap.
    job = host.shell(RECIPE, GGML_CUDA_ENABLE_UNIFIED_MEMORY=0, GPUSIM_DEVICES="3G")
    assert job.wait() != 0
    assert "Managed" in host.refusals[0]["api"]


def test_a_routers_models_share_the_cap(host):
    job = host.shell(RECIPE.replace("--model large.gguf", "--models-dir ."))
    job.until(lambda: answers(LLAMA_PORT, "/health"))
    for model in "small", "large":
        answer = request(LLAMA_PORT, "/completion", model=model, prompt="Hello", n_predict=1)
        assert answer["tokens_predicted"] == 1
    assert abs(host.peak - (CAP - MARGIN)) < SLACK
    assert not host.reports
