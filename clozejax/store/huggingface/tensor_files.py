"""A folder's safetensors. An export keeps its checksums in their metadata, which is dropped by
any program that changes the weights."""

import re
from pathlib import Path

import safetensors.numpy
import tokenizers

from clozejax.disk.checksums import checksum
from clozejax.errors import InputError
from clozejax.store.huggingface.weights import Arrays
from clozejax.store.saved import read_json, weights_checksum
from clozejax.text.tokenizer import Tokenizer

_WEIGHTS_KEY, _VOCABULARY_KEY = "clozejax_weights", "clozejax_vocabulary"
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
    """Of the first pieces alone, since users may add more, or change the tokenizer's settings."""
    backend = tokenizers.Tokenizer.from_str(tokenizer.definition)
    return f"{size} {checksum(f'{backend.id_to_token(at)} '.encode() for at in range(size))}"


def check_vocabulary(folder: Path, tokenizer: Tokenizer) -> None:
    stored = _metadata(folder / "model.safetensors").get(_VOCABULARY_KEY)
    if stored and stored != _vocabulary_checksum(tokenizer, int(stored.split()[0])):
        raise InputError(
            f"The tokenizer of {folder} has other pieces than its weights were exported with. If "
            "you meant that, save the model again with transformers' save_pretrained."
        )


def read_tensors(folder: Path, where: str) -> Arrays:
    files, index = ["model.safetensors"], folder / "model.safetensors.index.json"
    if not (folder / files[0]).is_file():
        if not index.is_file():
            raise InputError(
                f"{where} has no model.safetensors. Pickled weights (pytorch_model.bin) can run "
                "code, so clozejax never opens them. If you trust the model, load it with "
                "transformers and call save_pretrained(FOLDER), which writes safetensors. On the "
                "hub, a converted copy is often at hf:NAME@refs/pr/N."
            )
        files = sorted(
            {Path(name).name for name in read_json(index).get("weight_map", {}).values()}
        )
    tensors = {}
    for file in files:
        try:
            loaded = safetensors.numpy.load_file(folder / file)
        except (OSError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"{folder / file} cannot be read: {error}") from None
        if (stored := _metadata(folder / file).get(_WEIGHTS_KEY)) and stored != weights_checksum(
            loaded
        ):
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
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata)
