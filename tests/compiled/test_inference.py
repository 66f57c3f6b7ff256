"""What inference compiles to on eight GPUs."""

import re
import types

import jax
import pytest
from jax.sharding import NamedSharding

from clozejax.devices import execution, kernels, replicas
from clozejax.devices.program import profile
from clozejax.devices.targets import GPUS, virtual_devices
from clozejax.model import runner as batching
from clozejax.model.model import Model
from tests.model.random_models import saved_model
from tests.tasks import sets

pytestmark = pytest.mark.cuda

SHAPE = {"width": 128, "ffn_width": 128}
TEXTS = [f"The cat {index} purrs at night." for index in range(4000)]


class Compiled(Exception):
    """Carries the text of the first batch's program out of the call that would run it."""


@pytest.fixture
def program_of(monkeypatch):
    """Gives the program that a use of a model would run on eight GPUs of one kind."""

    def compile_instead(mesh, program, params, batch):
        def abstract(tree, spec):
            sharding = NamedSharding(mesh, spec)
            return jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree
            )

        inputs = abstract(params, replicas.WHOLE), abstract(batch, replicas.ROWS)
        raise Compiled(replicas.sharded_call.lower(mesh, program, *inputs).compile().as_text())

    def text(saved, use, precision="bfloat16", gpu="h100"):
        capability = f"{GPUS[gpu].compute_capability}.0"
        device = types.SimpleNamespace(platform="gpu", compute_capability=capability)
        kernel_for, mesh = kernels.kernel_for, replicas.replica_mesh(virtual_devices(gpu, 8))
        execution.inference_kernel.cache_clear()
        with monkeypatch.context() as patch, pytest.raises(Compiled) as caught:
            patch.setattr(kernels, "kernel_for", lambda dtype: kernel_for(dtype, device))
            patch.setattr(kernels, "trial", lambda *_: "")
            patch.setattr("clozejax.model.backend.replica_mesh", lambda: mesh)
            patch.setattr("clozejax.model.backend.replicate", lambda _, params: params)
            patch.setattr(batching, "run_on_replicas", compile_instead)
            use(Model(saved, precision))
        execution.inference_kernel.cache_clear()
        return str(caught.value)

    return text


def assert_fused_and_apart(text):
    costs = profile(text, GPUS["h100"], 1)
    assert "attention" in costs.seconds_by_kind
    assert costs.collective_bytes == 0


@pytest.mark.parametrize(
    ("encoder", "objective"),
    [("two_tower", "cloze"), ("bert", "streams"), ("modernbert", "masked")],
)
def test_long_rows_are_scored_with_the_kernel(program_of, tokenizer, encoder, objective):
    saved = saved_model(tokenizer, encoder, objective, max_length=512, max_positions=512, **SHAPE)
    texts = [f"{index} " + "The cat purrs. " * 120 for index in range(128)]
    assert_fused_and_apart(program_of(saved, lambda model: model.score(texts, passes=2)))


def test_a_task_that_was_trained_with_attention_dropout_has_the_kernel(program_of, tokenizer):
    saved = saved_model(tokenizer, task="qa", attention_dropout=0.1, **SHAPE)
    assert_fused_and_apart(program_of(saved, lambda model: model.predict(sets.records("qa"))))


@pytest.mark.parametrize(
    ("gpu", "precision", "fused"),
    [("a100", "float16", True), ("h100", "float32", False), ("v100", "float16", False)],
)
def test_embed_has_the_kernel_where_the_gpu_and_the_precision_allow(
    program_of, tokenizer, gpu, precision, fused
):
    saved = saved_model(tokenizer, **SHAPE)
    text = program_of(saved, lambda model: model.embed(TEXTS), precision, gpu)
    assert ("__cudnn$fmha" in text) == fused


def test_a_batch_of_sentences_is_scored_without_waiting_for_the_host(program_of, tokenizer):
    saved = saved_model(tokenizer, "two_tower", vocab_size=32000, max_length=128, **SHAPE)
    text = program_of(saved, lambda model: model.score(TEXTS))
    assert re.search(r"\[(4096,32000|32000,4096)\]", text)
    assert all("known_trip_count" in loop for loop in re.findall(r" while\(.*", text))
