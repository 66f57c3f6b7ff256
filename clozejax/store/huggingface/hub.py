"""Fetching `hf:NAME[@REVISION]`: its JSON, its vocabulary and its safetensors, and no code."""

from pathlib import Path

from clozejax.errors import InputError
from clozejax.store.huggingface.reading import model_type_of
from clozejax.store.saved import read_json

_FILES = [
    "config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*-of-*.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "modules.json",
    "sentence_bert_config.json",
    "*Pooling/config.json",
]


def download(reference: str) -> Path:
    import huggingface_hub

    name, _, revision = reference.partition("@")
    try:
        config = huggingface_hub.hf_hub_download(name, "config.json", revision=revision or None)
        # Before the weights, so that a model we cannot read is refused at once.
        model_type_of(read_json(Path(config)), f"hf:{reference}")
        return Path(
            huggingface_hub.snapshot_download(
                name, revision=revision or None, allow_patterns=_FILES
            )
        )
    except InputError:
        raise
    except Exception as error:  # The hub's errors, and those of its HTTP client.
        cause = " ".join(str(error).split())
        raise InputError(
            f"hf:{reference} could not be fetched. Check the name and the network, or give a "
            f"folder that holds it. ({cause:.200})"
        ) from None
