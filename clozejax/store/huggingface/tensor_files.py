"""Reads and writes a folder's safetensors.

An export keeps its checksums in their metadata, which any program that changes the weights drops. A
converted model's stream vectors are there too: no class of `transformers` has a place for them, and
they suit no other weights.
"""

import json
import re
from pathlib import Path

import numpy as np
import safetensors.numpy
import tokenizers

from clozejax.disk.checksums import checksum
from clozejax.errors import InputError
from clozejax.store.huggingface.json_fields import typed_json
from clozejax.store.huggingface.weights import Arrays
from clozejax.store.saved import weights_checksum
from clozejax.text.tokenizer import Tokenizer

_WEIGHTS_KEY, _VOCABULARY_KEY = "clozejax_weights", "clozejax_vocabulary"
STREAMS = "clozejax_streams"
"""The name under which the streams' vectors are given and returned with the tensors."""
# Constants that some versions of transformers save beside the weights.
_BUFFERS = (
    "position_ids",
    "token_type_ids",
    "embed_positions.weight",
    ".attn.bias",
    ".attn.masked_bias",
)


def _metadata(file: Path) -> dict[str, str]:
    if not file.is_file():
        return {}
    with safetensors.safe_open(file, "numpy") as opened:
        return opened.metadata() or {}


def _vocabulary_checksum(tokenizer: Tokenizer, size: int) -> str:
    """Returns a checksum of the first `size` tokens. Users may add more, or change settings."""
    backend = tokenizers.Tokenizer.from_str(tokenizer.definition)
    tokens = (f"{backend.id_to_token(index)} ".encode() for index in range(size))
    return f"{size} {checksum(tokens)}"


def check_vocabulary(folder: Path, tokenizer: Tokenizer) -> None:
    """Refuses an export whose vocabulary is no longer the one that its weights were saved with."""
    stored = _metadata(folder / "model.safetensors").get(_VOCABULARY_KEY)
    if stored and stored != _vocabulary_checksum(tokenizer, int(stored.split()[0])):
        raise InputError(
            f"The tokenizer of {folder} has other tokens than its weights were exported with. If "
            "you meant that, save the model again with transformers' save_pretrained."
        )


def read_tensors(folder: Path, where: str) -> Arrays:
    """Reads a folder's weights, from one file or from shards, without the constant buffers."""
    files, index = ["model.safetensors"], folder / "model.safetensors.index.json"
    if not (folder / files[0]).is_file():
        if not index.is_file():
            raise InputError(
                f"{where} has no model.safetensors. Pickled weights (pytorch_model.bin) can run "
                "code, so clozejax never opens them. If you trust the model, load it with "
                "transformers and call save_pretrained(FOLDER), which writes safetensors. On the "
                "hub, a converted copy is often at hf:NAME@refs/pr/N."
            )
        shards = typed_json(index, {"weight_map": dict[str, str]}).get("weight_map", {})
        files = sorted({Path(name).name for name in shards.values()})
    if (folder / "adapter_config.json").is_file():
        raise InputError(
            f"{where} has an adapter, which is not supported. Merge it into the weights with "
            "peft's merge_and_unload(), and save the result in a folder of its own."
        )
    tensors = {}
    for file in files:
        try:
            loaded = safetensors.numpy.load_file(folder / file)
            metadata = _metadata(folder / file)
            if STREAMS in metadata:
                loaded[STREAMS] = np.array(json.loads(metadata[STREAMS]), np.float32)
        except (OSError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise InputError(f"{folder / file} cannot be read: {error}") from None
        if (stored := metadata.get(_WEIGHTS_KEY)) and stored != weights_checksum(loaded):
            raise InputError(f"{folder / file} is damaged: it fails its checksum. Copy it again.")
        for name, tensor in loaded.items():
            tensors[re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))] = tensor
    return {name: tensor for name, tensor in tensors.items() if not name.endswith(_BUFFERS)}


def write_tensors(folder: Path, tensors: Arrays, tokenizer: Tokenizer) -> None:
    metadata = {
        "format": "pt",
        _WEIGHTS_KEY: weights_checksum(tensors),
        _VOCABULARY_KEY: _vocabulary_checksum(tokenizer, tokenizer.vocab_size),
    }
    if STREAMS in tensors:
        metadata[STREAMS] = json.dumps(tensors[STREAMS].tolist())
    weights = {name: tensor for name, tensor in tensors.items() if name != STREAMS}
    safetensors.numpy.save_file(weights, folder / "model.safetensors", metadata)
