"""Inference on several devices, and with a fused attention kernel."""

import dataclasses
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from clozejax.devices import execution, hosts, kernels
from clozejax.layers.fused import Kernel
from clozejax.model import runner as batching
from clozejax.model.model import Model
from tests import samples
from tests.model.random_models import SETTINGS, close_to, saved_model
from tests.tasks import sets

TEXTS = ["", *dict.fromkeys(samples.prose(25).strip().split("\n\n")), "The owl hoots. " * 40]

on_four = pytest.mark.skipif(jax.device_count() != 4, reason="another test starts it on four")


@pytest.mark.ci
@pytest.mark.skipif(jax.device_count() == 4, reason="they run in this process")
def test_the_tests_for_four_devices_pass():
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "four_devices_give"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert "skipped" not in done.stdout


@pytest.fixture
def compare(monkeypatch):
    """Checks that a use of a model gives on four devices what it gives on one."""
    outputs, call = [], batching.Runner.call

    def recording(*arguments):
        outputs.append(call(*arguments))
        return outputs[-1]

    def check(saved, use):
        with monkeypatch.context() as patch:
            patch.setattr(jax, "local_devices", lambda: jax.devices()[:1])
            expected = use(Model(saved, batch_size=2))
        monkeypatch.setattr(batching.Runner, "call", recording)
        assert use(Model(saved, batch_size=2)) == close_to(expected)
        assert outputs
        for output in jax.tree.leaves(outputs):
            rows = [len(shard.data) for shard in output.addressable_shards]
            assert rows == [len(output) // 4] * 4
            assert rows[0] <= 2

    return check


@on_four
@pytest.mark.parametrize(
    ("encoder", "objective"),
    [("two_tower", "cloze"), ("bert", "masked"), ("bert", "streams"), ("xlnet", "permutation")],
)
def test_four_devices_give_the_scores_of_one(compare, tokenizer, encoder, objective):
    def use(model):
        scores = [score.token_logprobs for score in model.score(TEXTS, passes=3)]
        alone = model.score(TEXTS[1], passes=3)[0].pll
        return scores, alone, model.evaluate(TEXTS, passes=3)

    compare(saved_model(tokenizer, encoder, objective), lambda model: list(use(model)))


@on_four
def test_four_devices_give_the_vectors_hits_and_fillers_of_one(compare, tokenizer):
    def use(model):
        (blank,) = model.fill("The [MASK] purrs.")
        return {
            "vectors": model.embed(TEXTS).tolist(),
            "hits": model.search(TEXTS, TEXTS[2:5], top=3, cache=False),
            "fillers": dataclasses.asdict(blank),
            "findings": list(map(dataclasses.asdict, model.proof("The cat barks.", threshold=0))),
        }

    compare(saved_model(tokenizer, "two_tower"), use)


@on_four
@pytest.mark.parametrize("task", SETTINGS)
def test_four_devices_give_the_predictions_and_metrics_of_one(compare, tokenizer, task):
    records = sets.records(task)[:19]
    saved = saved_model(tokenizer, task=task)
    compare(saved, lambda model: [model.predict(records), model.evaluate(records)])


@pytest.fixture
def with_kernel(monkeypatch):
    """Offers a kernel in 16 bits, as a GPU does, and gives the shapes that it was called with."""

    def offer(change=lambda mixed: mixed):
        shapes = []

        def per_device(attend):
            def run(query, *rest):
                shapes.append(query.shape)
                return change(attend(query, *rest))

            return run

        kernel = Kernel("gpu", per_device, interpret=True)
        monkeypatch.setattr(kernels, "kernel_for", lambda x: None if x == "float32" else kernel)
        # One process of a job may use a model while the others do not.
        monkeypatch.setattr(hosts, "gather", None)
        return shapes

    execution.inference_kernel.cache_clear()
    yield offer
    execution.inference_kernel.cache_clear()


def test_a_model_in_16_bits_uses_the_kernel_once_it_has_passed_its_trial(with_kernel, tokenizer):
    saved, shapes = saved_model(tokenizer, attention_dropout=0.1), with_kernel()
    exact = Model(saved).score(TEXTS[1], passes=2)[0].token_logprobs
    model = Model(saved, "bfloat16")
    repr(model)
    assert not shapes
    model.embed([])
    assert shapes
    shapes.clear()
    assert model.score(TEXTS[1], passes=2)[0].token_logprobs == pytest.approx(exact, abs=0.1)
    assert shapes
    assert model.module.execution.kernel is None


def test_a_faulty_kernel_gives_way_to_plain_attention(with_kernel, tokenizer, monkeypatch):
    said = []
    monkeypatch.setattr(execution.log, "filters", [lambda record: said.append(record.getMessage())])
    saved = saved_model(tokenizer)
    plain = Model(saved, "bfloat16").embed(TEXTS[1])
    execution.inference_kernel.cache_clear()
    with_kernel(lambda mixed: 2 * mixed)
    for _ in range(2):
        np.testing.assert_array_equal(Model(saved, "bfloat16").embed(TEXTS[1]), plain)
    (line,) = said
    assert line.startswith("Using plain attention, since cudnn attention failed its trial")
