"""Measures the training step: tokens/s, compiled memory, and its share of the device's best rate.

It needs only JAX, Flax, optax and chex. `--peer` adds `transformers`' BERT, in several forms.
With `--sentences`, the texts are real sentences: packed for us, sorted by length for the peer.
Several precisions take turns, the peer's too. Ours is then the last, against the peer's fastest.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.environment import SMALL_BERT, Environment
from benchmarks.speed.timing import Timing, Work, matrix_products, ratio, summary, take_turns
from clozejax.cli.runtime import keep_freed_memory
from clozejax.corpus.pack_index import pack_spans
from clozejax.devices.execution import tested_kernel
from clozejax.devices.mesh import put_batch
from clozejax.devices.precision import compute_dtype
from clozejax.families import build_encoder, family_of
from clozejax.families.bert import BertArchitecture
from clozejax.families.two_tower_words import TwoTowerArchitecture
from clozejax.layers.architecture import Architecture, Execution
from clozejax.objectives import ObjectiveSettings, build_objective
from clozejax.text.template import WORD_START, SpecialIds, Template, stack_rows
from clozejax.training.optimizer import OptimizerSettings, build_optimizer
from clozejax.training.step import Trainer

TINY = "--batch-size 2 --steps 1 --repeats 1"
TINY_SIZES: dict[str, Any] = {
    "vocab_size": 512,
    "width": 16,
    "layers": 1,
    "heads": 2,
    "ffn_width": 32,
}
BERT: dict[str, Any] = {
    "activation": "gelu",
    "pre_norm": False,
    "positions": "learned",
    "init": "normal",
}
BERT |= {"dropout": 0.1, "attention_dropout": 0.1}
CLOZE: dict[str, Any] = {
    "activation": "relu2",
    "bias": False,
    "positions": "rotary",
    "query": "residual",
}
# The architecture, and the sequence length.
MODELS = {
    "bert:256": (BertArchitecture("bert", 30522, 256, 4, 4, 1024, **BERT), 128),
    "cloze:256": (
        TwoTowerArchitecture("two_tower", 30522, 256, 2, 4, 768, dropout=0.1, **CLOZE),
        128,
    ),
    "bert:base": (
        BertArchitecture("bert", 30522, 768, 12, 12, 3072, **BERT | {"attention_dropout": 0.0}),
        512,
    ),
    "cloze:base": (TwoTowerArchitecture("two_tower", 32768, 768, 6, 12, 2304, **CLOZE), 512),
}


class Workload(NamedTuple):
    """What each contender does in its turn."""

    architecture: Architecture
    length: int
    batch_size: int
    steps: int
    texts: Sequence[np.ndarray]
    """Each text's token ids, without special tokens."""


class OurStep(NamedTuple):
    work: Work
    gib: Callable[[], float]
    attention: str
    flops_per_token: int


def ours(workload: Workload, precision: str, arguments: argparse.Namespace) -> OurStep:
    architecture, length, batch_size, steps, texts = workload
    dtype, family = jnp.dtype(precision), family_of(architecture)
    kernel, fault = (None, "") if arguments.plain else tested_kernel(dtype, architecture, length)
    execution = Execution(
        dtype, unroll=not arguments.scan, loss_chunks=arguments.chunks, kernel=kernel
    )
    template = Template(family.template, SpecialIds(0, 2, 3, 4, 1, (0, 1, 2, 3, 4)))
    objective = ObjectiveSettings(family.objectives[0])
    problem = build_objective(build_encoder(architecture, execution), template, objective)
    optimizer = OptimizerSettings(
        "adamw" if objective.name == "masked" else "muon", weight_decay=0.01
    )
    mesh = jax.sharding.Mesh(np.reshape(jax.devices()[:1], (1, 1, 1)), ("data", "fsdp", "tensor"))
    trainer = Trainer(problem, build_optimizer(optimizer, dtype), np.float32, mesh, batch_size)

    tokens, bounds = np.concatenate(texts), np.cumsum([0, *map(len, texts)]).tolist()
    flags = np.full(len(tokens), WORD_START, np.uint8)
    packs = list(pack_spans(itertools.pairwise(bounds), flags, length, 2, length))
    random, state = np.random.default_rng(0), trainer.init()

    def inputs() -> tuple[Any, ...]:
        chosen = (packs[index] for index in random.integers(len(packs), size=batch_size))
        laid_out = ([template.lay_out([tokens[a:b]]) for a, b in spans] for spans in chosen)
        batch = put_batch(mesh, stack_rows([template.pack(pack, length) for pack in laid_out]))
        return batch, problem.hparams, np.uint32(0), np.float32(1e-4)

    def work() -> float:
        nonlocal state
        counts = []
        for _ in range(steps):
            state, metrics = trainer.update(state, *inputs())
            counts.append(metrics["tokens"])
        return sum(map(int, counts))

    def gib() -> float:
        used = trainer.update.lower(state, *inputs()).compile().memory_analysis()
        return round((used.argument_size_in_bytes + used.temp_size_in_bytes) / 2**30, 2)

    attention = kernel.name if kernel else fault or "plain"
    return OurStep(work, gib, attention, family.flops_per_token(architecture, problem.work(length)))


def sorted_batches(workload: Workload) -> list[list[np.ndarray]]:
    """Returns a turn's batches of texts of similar length, spread evenly over the lengths."""
    ordered, steps = sorted(workload.texts, key=len), workload.steps
    ends = np.cumsum([len(text) + 2 for text in ordered])
    tokens_per_batch = workload.batch_size * workload.length
    cuts = np.searchsorted(ends, np.arange(0, ends[-1] + 1, tokens_per_batch), side="right")
    picked = ((np.arange(steps) + 0.5) * (len(cuts) - 1) / steps).astype(int)
    return [ordered[cuts[index] : cuts[index + 1]] for index in picked]


def peer(
    workload: Workload, precisions: Sequence[str], env: Environment, padded: bool = False
) -> dict[str, Work]:
    """Returns the turns of `transformers`' BERT, in each form and each precision."""
    import torch
    import transformers

    from benchmarks.speed.peers import forms

    architecture, batches = workload.architecture, sorted_batches(workload)
    config = transformers.BertConfig(
        vocab_size=architecture.vocab_size,
        hidden_size=architecture.width,
        num_hidden_layers=architecture.layers,
        num_attention_heads=architecture.heads,
        intermediate_size=architecture.ffn_width,
        attention_probs_dropout_prob=architecture.attention_dropout,
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"

    def ids_of(batch: Sequence[np.ndarray]) -> Any:
        sequences = [torch.tensor([2, *text, 3]) for text in batch]
        return torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True).to(device)

    # They are made beforehand, since a GPU would wait for each.
    all_ids, tokens = list(map(ids_of, batches)), sum(len(x) for batch in batches for x in batch)

    def step(model: Any, optimizer: Any, precision: str, ids: Any) -> None:
        chosen = (torch.rand(ids.shape, device=device) < 0.15) & (ids > 4)
        with torch.autocast(device, getattr(torch, precision), enabled=precision != "float32"):
            loss = model(
                input_ids=ids.masked_fill(chosen, 4),
                attention_mask=ids > 0 if padded else None,
                labels=ids.masked_fill(~chosen, -100),
            ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    def steps(model: Any, optimizer: Any, precision: str) -> float:
        for ids in all_ids:
            step(model, optimizer, precision, ids)
        if device == "cuda":
            torch.cuda.synchronize()
        return tokens

    model = transformers.BertForMaskedLM(config).to(device).train()
    works: dict[str, Work] = {}
    for name, form in forms(model, env, dynamic=padded).items():
        optimizer = torch.optim.AdamW(form.parameters(), 1e-4, fused=True)
        # In 16 bits, the other forms use oneDNN already.
        for precision in ["float32"] if name == "onednn" else precisions:
            label = name if precision == "float32" else f"{name} {precision}"
            works[label] = functools.partial(steps, form, optimizer, precision)
    return works


def workload_of(name: str, arguments: argparse.Namespace, env: Environment) -> Workload:
    architecture, length = MODELS[name]
    if env.is_tiny:
        architecture, length = dataclasses.replace(architecture, **TINY_SIZES), 32
    if arguments.layers:
        architecture = dataclasses.replace(architecture, layers=arguments.layers)
    if arguments.sentences:
        from benchmarks.data_sets import held_out_sentences
        from clozejax.store.locate import open_model

        tokenizer = open_model(env.model(SMALL_BERT)).tokenizer
        sentences = held_out_sentences(arguments.sentences, 5000)
        texts = [ids[: length - 2] for ids in tokenizer.ids(sentences)]
    else:
        size = (4 * arguments.batch_size, length - 2)
        texts = list(np.random.default_rng(0).integers(5, architecture.vocab_size, size))
    return Workload(architecture, length, arguments.batch_size, arguments.steps, texts)


def measure(name: str, arguments: argparse.Namespace, env: Environment) -> dict[str, Any]:
    on_cpu = jax.default_backend() == "cpu"
    *compared, precision = arguments.precision
    workload = workload_of(name, arguments, env)
    matrix_size = env.size(1024 if on_cpu else 4096, tiny=32)
    xla_products = matrix_products(jnp.dtype(precision), matrix_size)
    step = ours(workload, precision, arguments)
    other_precisions = {f"ours {x}": ours(workload, x, arguments).work for x in compared}
    peer_steps, peer_products = {}, {}
    if arguments.peer:
        from benchmarks.speed import peers

        if workload.architecture.encoder == "bert":
            peer_steps = peer(workload, arguments.precision, env, bool(arguments.sentences))
        if on_cpu:
            peer_products = peers.matrix_products(2 * matrix_size)
    works = {"ours": step.work} | other_precisions | xla_products | peer_products | peer_steps
    timings = take_turns(works, arguments.repeats)

    line = {"model": name, "device": jax.devices()[0].device_kind, "gib": step.gib()}
    line |= {"precision": precision, "attention": step.attention}
    line |= {f"ours / {other}": ratio(timings, "ours", other) for other in other_precisions}
    flops = Timing([rate * step.flops_per_token for rate in timings["ours"].rates], 0)
    with_flops = timings | {"flops": flops}
    line["share"] = ratio(with_flops, "flops", *xla_products, *peer_products)
    line["share of XLA's"] = ratio(with_flops, "flops", *xla_products)
    if peer_steps:
        line |= peers.leads(timings, "ours")
    return line | summary(timings)


def configure_process() -> None:
    # JAX would otherwise take most of a GPU's memory, and leave the peer too little.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    keep_freed_memory()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    on_cpu = jax.default_backend() == "cpu"
    usual = [name for name in MODELS if name.endswith("256" if on_cpu else "base")]
    parser.add_argument("models", nargs="*", default=usual, help=", ".join(MODELS))
    parser.add_argument(
        "--precision", type=lambda names: names.split(","), default=[compute_dtype("auto").name]
    )
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--sentences", type=Path, metavar="DATA")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--layers", type=int, help="in place of the model's own")
    parser.add_argument("--chunks", type=int, default=4, help="of the logits")
    parser.add_argument("--scan", action="store_true", help="do not unroll the blocks")
    parser.add_argument("--plain", action="store_true", help="no fused attention")
    parser.add_argument("--steps", type=int, default=3 if on_cpu else 20, help="in a turn")
    parser.add_argument("--repeats", type=int, default=5)


def run(arguments: argparse.Namespace, env: Environment) -> None:
    for name in arguments.models:
        print(json.dumps(measure(name, arguments, env)), flush=True)
