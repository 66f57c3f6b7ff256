"""Fetches `hf:NAME[@REVISION]`: its JSON, its vocabulary and its safetensors, and no code."""

import contextlib
import dataclasses
import fnmatch
import glob
from pathlib import Path

from clozejax.errors import InputError
from clozejax.store.huggingface.config_file import model_type_of
from clozejax.store.huggingface.modules_file import MODULES_FILE, encoder_folder, encoder_path
from clozejax.store.huggingface.pooling_files import PROMPTS_FILE
from clozejax.store.huggingface.reading import read_huggingface
from clozejax.store.saved import SavedModel, read_json
from clozejax.text.pooling_config import PoolingConfig

_WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"]
_TOKENIZER = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
_VOCABULARY = ["added_tokens.json", "vocab.txt", "vocab.json", "merges.txt"]
_SENTENCE_CONFIG = "sentence_*_config.json"
_POOLING = [MODULES_FILE, "*Pooling/config.json", "*Normalize/config.json", PROMPTS_FILE]


def _within(subfolder: str, patterns: list[str]) -> list[str]:
    return (
        [f"{glob.escape(subfolder)}/{pattern}" for pattern in patterns] if subfolder else patterns
    )


def _encoder_config(name: str, revision: str | None) -> tuple[Path, str]:
    """Fetches the encoder's config.json. Returns the snapshot, and the subfolder that holds it."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    with contextlib.suppress(EntryNotFoundError):
        snapshot = Path(hf_hub_download(name, MODULES_FILE, revision=revision)).parent
        if subfolder := encoder_path(snapshot):
            hf_hub_download(name, f"{subfolder}/config.json", revision=revision)
            return snapshot, subfolder
    return Path(hf_hub_download(name, "config.json", revision=revision)).parent, ""


def download(reference: str) -> Path:
    """Downloads a model and returns its snapshot. Offline, that is whatever the cache has."""
    import huggingface_hub
    from huggingface_hub.errors import IncompleteSnapshotError

    name, _, revision = reference.partition("@")
    try:
        snapshot, subfolder = _encoder_config(name, revision or None)
        # Before the weights, so that a model we cannot read is refused at once.
        model_type_of(read_json(snapshot / subfolder / "config.json"), f"hf:{reference}")
        encoder_files = [
            *_WEIGHTS,
            *_TOKENIZER,
            *_VOCABULARY,
            _SENTENCE_CONFIG,
            "adapter_config.json",
        ]
        patterns = [*_within(subfolder, ["config.json", *encoder_files]), *_POOLING]
        return Path(
            huggingface_hub.snapshot_download(
                name, revision=revision or None, allow_patterns=patterns
            )
        )
    except IncompleteSnapshotError:
        return snapshot
    except InputError:
        raise
    except Exception as error:  # The hub's errors, and those of its HTTP client.
        cause = " ".join(str(error).split())
        raise InputError(
            f"hf:{reference} could not be fetched. Check the name and the network, or give a "
            f"folder that holds it. ({cause:.200})"
        ) from None


def _uncached(name: str, snapshot: Path, subfolder: str) -> list[str]:
    """Lists the files that the hub's cache lacks, and that the model has or may have."""
    import huggingface_hub
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        listed = huggingface_hub.get_cached_repo_tree(name, revision=snapshot.name)
        return [file.path for file in listed if not (snapshot / file.path).exists()]
    except CachedRepoTreeNotFoundError:
        # Files were fetched one at a time. The cache remembers those that were not there.
        possible = [Path(subfolder, "tokenizer_config.json").as_posix(), MODULES_FILE]
        if (snapshot / MODULES_FILE).exists():
            possible += [Path(subfolder, "sentence_bert_config.json").as_posix(), PROMPTS_FILE]
        look_up = huggingface_hub.try_to_load_from_cache
        return [file for file in possible if look_up(name, file, revision=snapshot.name) is None]


def read_hub(reference: str) -> SavedModel:
    """Reads a model from the hub. A partly filled cache gives the same numbers, or a refusal."""
    snapshot = download(reference)
    subfolder = "/".join(encoder_folder(snapshot).relative_to(snapshot).parts)
    uncached = _uncached(reference.partition("@")[0], snapshot, subfolder)

    def lacks(patterns: list[str]) -> str:
        return ", ".join(file for pattern in patterns for file in fnmatch.filter(uncached, pattern))

    def check_cached(patterns: list[str]) -> None:
        if needed := lacks(patterns):
            raise InputError(f"The cache lacks {needed} of hf:{reference}. Load it once online.")

    has_tokenizer = (snapshot / subfolder / "tokenizer.json").exists()
    tokenizer = ["tokenizer_config.json"] if has_tokenizer else [*_TOKENIZER, *_VOCABULARY]
    check_cached(_within(subfolder, [*_WEIGHTS, *tokenizer]))
    model = read_huggingface(snapshot, f"hf:{reference}")
    model_config = model.config
    sentence_config = _within(subfolder, [_SENTENCE_CONFIG])
    if model_config.task:
        # They may hold a cross-encoder's activation and its length.
        check_cached([PROMPTS_FILE, *sentence_config])
    # transformers never asks for modules.json, and a model with a head seldom has one.
    is_plain = (model_config.objective or model_config.task) and not model_config.sentence_pooling
    missing = lacks([*_POOLING, *sentence_config])
    if missing and not (is_plain and missing == MODULES_FILE):
        unknown = f"files that the hub's cache lacks ({missing}; load it once online)"
        pooling = PoolingConfig(model_config.max_length, unsupported=unknown)
        model_config = dataclasses.replace(model_config, sentence_pooling=vars(pooling))
    return dataclasses.replace(model, config=model_config)
