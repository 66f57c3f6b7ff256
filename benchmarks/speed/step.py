"""The training step: tokens/s, peak memory as compiled, and the share of the device's best rate.

    python benchmarks/step.py [MODEL ...] [--precision float32,bfloat16] [--peer] [--sentences DATA]

It needs only JAX, Flax, optax and chex. `--peer` adds `transformers`' BERT, in several forms.
With `--sentences`, rows hold real sentences: packed for us, and sorted by length for the peer.
Several precisions take turns, the peer's too. Ours is then the last, against the peer's fastest.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from timing import Work, products, ratio, summary, take_turns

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

BERT = {"activation": "gelu", "pre_norm": False, "positions": "learned", "init": "normal"}
BERT |= {"dropout": 0.1, "attention_dropout": 0.1}
CLOZE = {"activation": "relu2", "bias": False, "positions": "rotary", "query": "residual"}
# The shape, and the row length.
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


def ours(
    shape: Architecture, length: int, texts: Sequence[np.ndarray], arguments: Any, precision: str
) -> tuple[Work, dict[str, Any]]:
    dtype, name = jnp.dtype(precision), family_of(shape).objectives[0]
    kernel, fault = (None, "") if arguments.plain else tested_kernel(dtype, shape, length)
    execution = Execution(
        dtype, unroll=not arguments.scan, loss_chunks=arguments.chunks, kernel=kernel
    )
    template = Template(family_of(shape).template, SpecialIds(0, 2, 3, 4, 1, (0, 1, 2, 3, 4)))
    problem = build_objective(build_encoder(shape, execution), template, ObjectiveSettings(name))
    optimizer = OptimizerSettings("adamw" if name == "masked" else "muon", weight_decay=0.01)
    mesh = jax.sharding.Mesh(np.reshape(jax.devices()[:1], (1, 1, 1)), ("data", "fsdp", "tensor"))
    trainer = Trainer(problem, build_optimizer(optimizer, dtype), np.float32, mesh, arguments.rows)

    tokens, bounds = np.concatenate(texts), np.cumsum([0, *map(len, texts)]).tolist()
    flags = np.full(len(tokens), WORD_START, np.uint8)
    rows = list(pack_spans(itertools.pairwise(bounds), flags, length, 2, length))
    random, state = np.random.default_rng(0), trainer.init()

    def inputs() -> tuple[Any, ...]:
        chosen = (rows[index] for index in random.integers(len(rows), size=arguments.rows))
        laid_out = ([template.lay_out([tokens[a:b]]) for a, b in row] for row in chosen)
        batch = put_batch(mesh, stack_rows([template.pack(row, length) for row in laid_out]))
        return batch, problem.hparams, np.uint32(0), np.float32(1e-4)

    def steps() -> float:
        nonlocal state
        counts = []
        for _ in range(arguments.steps):
            state, metrics = trainer.update(state, *inputs())
            counts.append(metrics["tokens"])
        return sum(map(int, counts))

    def memory() -> float:
        used = trainer.update.lower(state, *inputs()).compile().memory_analysis()
        return round((used.argument_size_in_bytes + used.temp_size_in_bytes) / 2**30, 2)

    return steps, {
        "memory": memory,
        "attention": kernel.name if kernel else fault or "plain",
        "flops": family_of(shape).flops_per_token(shape, problem.work(length)),
    }


def peer(
    shape: Architecture, length: int, texts: Sequence[np.ndarray], arguments: Any
) -> dict[str, Work]:
    import torch
    import transformers
    from peers import forms

    sizes = (shape.vocab_size, shape.width, shape.layers, shape.heads, shape.ffn_width)
    names = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
    config = transformers.BertConfig(**dict(zip((*names, "intermediate_size"), sizes, strict=True)))
    config.attention_probs_dropout_prob = shape.attention_dropout
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ordered = sorted(texts, key=len)
    ends = np.cumsum([len(text) + 2 for text in ordered])
    cuts = np.searchsorted(ends, np.arange(0, ends[-1] + 1, arguments.rows * length), side="right")
    # Each turn takes the same batches, spread evenly over the lengths.
    picked = ((np.arange(arguments.steps) + 0.5) * (len(cuts) - 1) / arguments.steps).astype(int)
    batches = [ordered[cuts[at] : cuts[at + 1]] for at in picked]

    def step(model: Any, optimizer: Any, precision: str, batch: Sequence[np.ndarray]) -> int:
        rows = [torch.tensor([2, *text, 3]) for text in batch]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(device)
        chosen = (torch.rand(ids.shape, device=device) < 0.15) & (ids > 4)
        with torch.autocast(device, getattr(torch, precision), enabled=precision != "float32"):
            loss = model(
                input_ids=ids.masked_fill(chosen, 4),
                attention_mask=ids > 0 if arguments.sentences else None,
                labels=ids.masked_fill(~chosen, -100),
            ).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return sum(map(len, batch))

    def steps(model: Any, optimizer: Any, precision: str) -> float:
        tokens = sum(step(model, optimizer, precision, batch) for batch in batches)
        if device == "cuda":
            torch.cuda.synchronize()
        return tokens

    model = transformers.BertForMaskedLM(config).to(device).train()
    works: dict[str, Work] = {}
    for name, form in forms(model, dynamic=bool(arguments.sentences)).items():
        optimizer = torch.optim.AdamW(form.parameters(), 1e-4, fused=True)
        # In 16 bits, the other forms use oneDNN already.
        for precision in ["float32"] if name == "onednn" else arguments.precision:
            label = name if precision == "float32" else f"{name} {precision}"
            works[label] = functools.partial(steps, form, optimizer, precision)
    return works


def texts_for(shape: Architecture, length: int, arguments: Any) -> list[np.ndarray]:
    if not arguments.sentences:
        size = (4 * arguments.rows, length - 2)
        return list(np.random.default_rng(0).integers(5, shape.vocab_size, size))

    from runs import SMALL_BERT, sentences

    from clozejax.store.locate import open_model

    pieces = open_model(SMALL_BERT).tokenizer.ids(sentences(arguments.sentences, 5000))
    return [ids[: length - 2] for ids in pieces]


def main() -> None:
    on_cpu = jax.default_backend() == "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [name for name in MODELS if name.endswith("256" if on_cpu else "base")]
    parser.add_argument("models", nargs="*", default=usual, help=", ".join(MODELS))
    parser.add_argument(
        "--precision", type=lambda names: names.split(","), default=[compute_dtype("auto").name]
    )
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--sentences", type=Path, metavar="DATA")
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--layers", type=int, help="in place of the model's own")
    parser.add_argument("--chunks", type=int, default=4, help="of the logits")
    parser.add_argument("--scan", action="store_true", help="do not unroll the blocks")
    parser.add_argument("--plain", action="store_true", help="no fused attention")
    parser.add_argument("--steps", type=int, default=3 if on_cpu else 20, help="in a turn")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.models:
        shape, length = MODELS[name]
        shape = dataclasses.replace(shape, layers=arguments.layers or shape.layers)
        *compared, precision = arguments.precision
        texts, peak = texts_for(shape, length, arguments), products(jnp.dtype(precision))
        steps, about = ours(shape, length, texts, arguments, precision)
        own = {f"ours {x}": ours(shape, length, texts, arguments, x)[0] for x in compared}
        others, libraries = {}, {}
        if arguments.peer:
            import peers

            others = peer(shape, length, texts, arguments) if shape.encoder == "bert" else {}
            libraries = peers.products() if on_cpu else {}
        found = take_turns({"ours": steps} | own | peak | libraries | others, arguments.repeats)
        found["flops"] = {"rates": [rate * about["flops"] for rate in found["ours"]["rates"]]}
        line = {"model": name, "device": jax.devices()[0].device_kind, "gib": about["memory"]()}
        line |= {"precision": precision, "attention": about["attention"]}
        line |= {f"ours / {other}": ratio(found, "ours", other) for other in own}
        line["share"] = ratio(found, "flops", *peak, *libraries)
        line["share of XLA's"] = ratio(found, "flops", *peak)
        line |= peers.leads(found, "ours") if others else {}
        del found["flops"]
        print(json.dumps(line | summary(found)), flush=True)


if __name__ == "__main__":
    # JAX would otherwise take most of a GPU's memory, and leave the peer too little.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    keep_freed_memory()
    main()
