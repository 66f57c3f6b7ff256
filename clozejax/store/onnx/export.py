"""Writes a folder that runs with `onnxruntime` and `tokenizers` alone, and checks it."""

import logging
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import tokenizers

from clozejax.disk.atomic import failures_of, replacing_folder, write_atomically, write_json
from clozejax.disk.json_text import JsonObject
from clozejax.disk.ownership import (
    ONNX_RECORD,
    check_outside_runs,
    checksums_of,
    read_our_json,
    unchanged,
)
from clozejax.errors import RunError
from clozejax.layers.architecture import Params
from clozejax.migrations import ONNX_VERSION
from clozejax.store.huggingface.tokenizer_export import with_special_tokens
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
_LARGEST_INLINE_WEIGHTS = 2**31 - 2**26
_TEXTS = (
    "The cat sleeps by the river.",
    "After the storm, Maria drove to Lisbon and sold 12 of her father's old maps.",
    "Nobody knows why.",
    "The trains were late again, so the meeting began without us.",
)
# The root mean square of the differences, as a share of that of the values, or of 1 if it is more.
_TOLERANCE = {"float32": 1e-4, "int8": 0.3}
# Rounding may change which of two close starts ranks first.
_UNCHECKED_OUTPUTS = ("starts", "end_logits")
_TASK_FIELDS = ("labels", "tags", "multi_label", "sigmoid", "null_threshold")


def _tokenizer(model: SavedModel, signature: Signature) -> tokenizers.Tokenizer:
    backend = with_special_tokens(model)
    backend.pre_tokenizer = model.tokenizer.pre_tokenizer
    backend.enable_truncation(signature.max_length, direction=model.template.truncation_side)
    if signature.pooling and signature.pooling.lowercase:
        steps = [tokenizers.normalizers.Lowercase(), backend.normalizer]
        backend.normalizer = tokenizers.normalizers.Sequence([x for x in steps if x is not None])
    return backend


def _onnx_and_jax_outputs(
    folder: Path, model: SavedModel, signature: Signature
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Runs some texts through the exported files and through JAX, each with its own tokenizer."""
    inputs = [(text, _TEXTS[index - 1])[: signature.texts] for index, text in enumerate(_TEXTS)]
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / _TOKENIZER))
    encodings = tokenizer.encode_batch([texts if len(texts) > 1 else texts[0] for texts in inputs])

    template, lower = model.template, signature.pooling and signature.pooling.lowercase
    token_ids = (
        model.tokenizer.ids([x.lower() if lower else x for x in texts]) for texts in inputs
    )
    examples = [template.lay_out(template.truncate(ids, signature.max_length)) for ids in token_ids]
    if [example.tokens.tolist() for example in examples] != [
        encoding.ids for encoding in encodings
    ]:
        raise RunError(f"The exported {_TOKENIZER} gives other tokens than the model's own.")
    length = max(map(len, examples))
    batch = stack_rows([template.pad(example, length) for example in examples])
    if signature.by_word:
        batch["word_starts"] = batch["positions"] % 3 != 2
    batch["prompt_mask"] = (batch["positions"] < 2) & (batch["segment_ids"] > 0)
    with jax.default_matmul_precision("highest"):
        expected = jax.device_get(jax.jit(signature.outputs)(model.params, batch))

    for encoding in encodings:
        encoding.pad(length)
    arrays = {
        "input_ids": [encoding.ids for encoding in encodings],
        "attention_mask": [encoding.attention_mask for encoding in encodings],
        "token_type_ids": [encoding.type_ids for encoding in encodings],
        "word_starts": batch["word_starts"],
        "prompt_mask": batch["prompt_mask"],
    }
    session = onnxruntime.InferenceSession(folder / _GRAPH, providers=["CPUExecutionProvider"])
    feed = {x.name: np.asarray(arrays[x.name], np.int64) for x in session.get_inputs()}
    names = [x.name for x in session.get_outputs() if x.name not in _UNCHECKED_OUTPUTS]
    return dict(zip(names, session.run(names, feed), strict=True)), expected


def _check(folder: Path, model: SavedModel, signature: Signature, weights: str) -> dict[str, float]:
    """Returns each output's largest difference from JAX's, and fails if it is too large."""
    outputs, expected = _onnx_and_jax_outputs(folder, model, signature)
    largest = {}
    for name, actual in outputs.items():
        reference = expected[name]
        largest[name] = float(np.abs(actual - reference).max())
        is_real = (reference != 0) & (reference > HIDDEN)
        size = max(np.linalg.norm(reference[is_real]), is_real.sum() ** 0.5, 1)
        error = np.linalg.norm(actual - reference) / size
        log.info("%s differs from JAX's by at most %.2g.", name, largest[name])
        if not error <= _TOLERANCE[weights]:
            advice = " This model does not bear int8: leave that out." if weights == "int8" else ""
            raise RunError(
                f"The ONNX model's {name} is off by {error:.2g} of its size, and "
                f"{_TOLERANCE[weights]} is allowed, so nothing was written.{advice}"
            )
    return largest


def _our_files(folder: Path) -> list[str]:
    listed = read_our_json(folder / ONNX_RECORD).get("files", ())
    return unchanged(folder, [name for name in _FILES if name in listed], listed)


def _write_graph(folder: Path, model: SavedModel, signature: Signature, int8: bool) -> JsonObject:
    """Writes model.onnx, and returns the shapes of its inputs and outputs."""

    def function(params: Params, inputs: Arrays) -> Arrays:
        return signature.outputs(params, batch_of(inputs, model.template, signature.texts))

    graph = traced(function, model.params, signature.inputs(model), signature.shortest, int8)
    size = sum(len(x.raw_data) for x in graph.graph.initializer)
    with failures_of(folder):
        external = size > _LARGEST_INLINE_WEIGHTS
        onnx.save_model(graph, folder / _GRAPH, save_as_external_data=external, location=_WEIGHTS)
    return {
        side: {
            x.name: [size.dim_param or size.dim_value for size in x.type.tensor_type.shape.dim]
            for x in listed
        }
        for side, listed in (("inputs", graph.graph.input), ("outputs", graph.graph.output))
    }


def write_onnx(folder: Path, model: SavedModel, int8: bool = False) -> None:
    """Exports a model to `folder`, once the graph has been checked against JAX."""
    check_outside_runs(folder)
    signature, task = signature_of(model), model.config.task
    weights = "int8" if int8 else "float32"
    finite_arrays(model.params, folder)
    with replacing_folder(folder, _GRAPH, _our_files) as staging:
        record = {"format_version": ONNX_VERSION, "weights": weights}
        record |= _write_graph(staging, model, signature, int8)
        write_atomically(staging / _TOKENIZER, _tokenizer(model, signature).to_str())
        record["max_length"] = signature.max_length
        record["truncation_side"] = model.template.truncation_side
        if task:
            record |= {name: getattr(task, name) for name in _TASK_FIELDS} | {"task": task.name}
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
