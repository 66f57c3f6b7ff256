"""Writing a folder that runs with `onnxruntime` and `tokenizers` alone, and checking it."""

import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime
import tokenizers

from clozejax.disk.atomic import failures_of, replacing_folder, write_atomically, write_json
from clozejax.disk.ownership import (
    ONNX_RECORD,
    check_outside_runs,
    checksums_of,
    own_record,
    unchanged,
)
from clozejax.errors import RunError
from clozejax.layers.architecture import Params
from clozejax.store.huggingface.tokenizer_export import with_special_tokens
from clozejax.store.migrations import ONNX_VERSION
from clozejax.store.onnx.readme import left_out, readme
from clozejax.store.onnx.signature import Arrays, Signature, batch_of, signature_of
from clozejax.store.onnx.tracing import traced
from clozejax.store.saved import SavedModel, finite_arrays
from clozejax.tasks.qa.heads import HIDDEN
from clozejax.text.template import stack_rows

log = logging.getLogger(__name__)

_GRAPH, _WEIGHTS, _TOKENIZER = "model.onnx", "model.onnx.data", "tokenizer.json"
_FILES = (_GRAPH, _WEIGHTS, _TOKENIZER, "README.md", ONNX_RECORD)
# A protocol buffer holds 2 GiB, so larger weights get a file of their own.
_LARGEST_INSIDE = 2**31 - 2**26
_TEXTS = (
    "The cat sleeps by the river.",
    "After the storm, Maria drove to Lisbon and sold 12 of her father's old maps.",
    "Nobody knows why.",
    "The trains were late again, so the meeting began without us.",
)
# The root mean square of the differences, as a share of that of the values, or of 1 if it is more.
_ALLOWED = {"float32": 1e-4, "int8": 0.3}
# Rounding may change which of two close starts ranks first.
_BY_RANK = ("starts", "end_logits")
_OF_THE_TASK = ("labels", "tags", "multi_label", "sigmoid", "null_threshold")


def _tokenizer(model: SavedModel, signature: Signature) -> tokenizers.Tokenizer:
    backend = with_special_tokens(model)
    backend.pre_tokenizer = model.tokenizer.pre_tokenizer
    backend.enable_truncation(signature.max_length, direction=model.template.truncation_side)
    if signature.pooling and signature.pooling.lowercase:
        steps = [tokenizers.normalizers.Lowercase(), backend.normalizer]
        backend.normalizer = tokenizers.normalizers.Sequence([x for x in steps if x is not None])
    return backend


def _both_ways(folder: Path, model: SavedModel, signature: Signature) -> tuple[Any, Any]:
    """The outputs of the folder's files and those of JAX, each by its own way from the texts."""
    given = [(text, _TEXTS[at - 1])[: signature.texts] for at, text in enumerate(_TEXTS)]
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / _TOKENIZER))
    rows = tokenizer.encode_batch([texts if len(texts) > 1 else texts[0] for texts in given])

    template, lower = model.template, signature.pooling and signature.pooling.lowercase
    pieces = (model.tokenizer.ids([x.lower() if lower else x for x in texts]) for texts in given)
    examples = [template.lay_out(template.truncate(ids, signature.max_length)) for ids in pieces]
    if [example.tokens.tolist() for example in examples] != [row.ids for row in rows]:
        raise RunError(f"The exported {_TOKENIZER} gives other tokens than the model's own.")
    length = max(map(len, examples))
    batch = stack_rows([template.pad(example, length) for example in examples])
    batch["word_starts"] = batch["positions"] % 3 != 2
    batch["prompt_mask"] = (batch["positions"] < 2) & (batch["segment_ids"] > 0)
    with jax.default_matmul_precision("highest"):
        expected = jax.device_get(jax.jit(signature.outputs)(model.params, batch))

    for row in rows:
        row.pad(length)
    arrays = {
        "input_ids": [row.ids for row in rows],
        "attention_mask": [row.attention_mask for row in rows],
        "token_type_ids": [row.type_ids for row in rows],
        "word_starts": batch["word_starts"],
        "prompt_mask": batch["prompt_mask"],
    }
    session = onnxruntime.InferenceSession(folder / _GRAPH, providers=["CPUExecutionProvider"])
    feed = {x.name: np.asarray(arrays[x.name], np.int64) for x in session.get_inputs()}
    names = [x.name for x in session.get_outputs() if x.name not in _BY_RANK]
    return dict(zip(names, session.run(names, feed), strict=True)), expected


def _check(folder: Path, model: SavedModel, signature: Signature, weights: str) -> dict[str, float]:
    """Each output's largest difference from JAX's."""
    found, expected = _both_ways(folder, model, signature)
    largest = {}
    for name, ours in found.items():
        theirs = expected[name]
        largest[name] = float(np.abs(ours - theirs).max())
        counted = (theirs != 0) & (theirs > HIDDEN)
        size = max(np.linalg.norm(theirs[counted]), counted.sum() ** 0.5, 1)
        error = np.linalg.norm(ours - theirs) / size
        log.info("%s differs from JAX's by at most %.2g.", name, largest[name])
        if not error <= _ALLOWED[weights]:
            advice = " This model does not bear int8: leave that out." * (weights == "int8")
            raise RunError(
                f"The ONNX model's {name} is off by {error:.2g} of its size, and "
                f"{_ALLOWED[weights]} is allowed, so nothing was written.{advice}"
            )
    return largest


def _written(folder: Path) -> list[str]:
    listed = own_record(folder / ONNX_RECORD).get("files", ())
    return unchanged(folder, [name for name in _FILES if name in listed], listed)


def _write_graph(folder: Path, model: SavedModel, signature: Signature, int8: bool) -> Any:
    """Gives its inputs and outputs."""

    def function(params: Params, inputs: Arrays) -> Arrays:
        return signature.outputs(params, batch_of(inputs, model.template, signature.texts))

    graph = traced(function, model.params, signature.inputs(model), signature.shortest, int8)
    size = sum(len(x.raw_data) for x in graph.graph.initializer)
    with failures_of(folder):
        apart = size > _LARGEST_INSIDE
        onnx.save_model(graph, folder / _GRAPH, save_as_external_data=apart, location=_WEIGHTS)
    return {
        side: {
            x.name: [size.dim_param or size.dim_value for size in x.type.tensor_type.shape.dim]
            for x in listed
        }
        for side, listed in (("inputs", graph.graph.input), ("outputs", graph.graph.output))
    }


def write_onnx(folder: Path, model: SavedModel, int8: bool = False) -> None:
    check_outside_runs(folder)
    signature, task, weights = (
        signature_of(model),
        model.config.task,
        "int8" if int8 else "float32",
    )
    finite_arrays(model.params, folder)
    with replacing_folder(folder, _GRAPH, _written) as staging:
        record = {"format_version": ONNX_VERSION, "weights": weights}
        record |= _write_graph(staging, model, signature, int8)
        write_atomically(staging / _TOKENIZER, _tokenizer(model, signature).to_str())
        record["max_length"] = signature.max_length
        record["truncation_side"] = model.template.truncation_side
        if task:
            record |= {name: getattr(task, name) for name in _OF_THE_TASK} | {"task": task.name}
        if signature.pooling:
            record["prompts"] = signature.pooling.prompts
            for role in ("query", "document"):
                record[f"{role}_length"] = signature.pooling.length_for(role, signature.max_length)
        if signature.prompt_lengths:
            record["prompt_lengths"] = signature.prompt_lengths
        record["differences"] = _check(staging, model, signature, weights)
        write_atomically(staging / "README.md", readme(signature, record))
        record["files"] = checksums_of(staging) | {ONNX_RECORD: None}
        write_json(staging / ONNX_RECORD, record)
    if note := left_out(signature):
        log.warning("%s", note)
