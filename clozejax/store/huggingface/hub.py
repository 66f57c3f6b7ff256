"""Fetching `hf:NAME[@REVISION]`: its JSON, its vocabulary and its safetensors, and no code."""

import contextlib
import dataclasses
import fnmatch
import glob
from pathlib import Path

from clozejax.errors import InputError
from clozejax.store.huggingface.config_file import model_type_of
from clozejax.store.huggingface.modules_file import MODULES_FILE, encoder_folder, encoder_path
from clozejax.store.huggingface.pooling_files import PROMPTS_FILE, PoolingConfig
from clozejax.store.huggingface.reading import read_huggingface
from clozejax.store.saved import SavedModel, read_json

_WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"]
_TOKENIZER = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
_VOCABULARY = ["added_tokens.json", "vocab.txt", "vocab.json", "merges.txt"]
_SENTENCE_CONFIG = "sentence_*_config.json"
_PIPELINE = [MODULES_FILE, "*Pooling/config.json", "*Normalize/config.json", PROMPTS_FILE]


def _within(place: str, patterns: list[str]) -> list[str]:
    return [f"{glob.escape(place)}/{pattern}" for pattern in patterns] if place else patterns


def _encoder_config(name: str, revision: str | None) -> tuple[Path, str]:
    """Fetches the encoder's config.json. Gives the snapshot, and the subfolder that holds it."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    with contextlib.suppress(EntryNotFoundError):
        snapshot = Path(hf_hub_download(name, MODULES_FILE, revision=revision)).parent
        if place := encoder_path(snapshot):
            hf_hub_download(name, f"{place}/config.json", revision=revision)
            return snapshot, place
    return Path(hf_hub_download(name, "config.json", revision=revision)).parent, ""


def download(reference: str) -> Path:
    """Offline, this is whatever the cache has."""
    import huggingface_hub
    from huggingface_hub.errors import IncompleteSnapshotError

    name, _, revision = reference.partition("@")
    try:
        snapshot, place = _encoder_config(name, revision or None)
        # Before the weights, so that a model we cannot read is refused at once.
        model_type_of(read_json(snapshot / place / "config.json"), f"hf:{reference}")
        own = [*_WEIGHTS, *_TOKENIZER, *_VOCABULARY, _SENTENCE_CONFIG, "adapter_config.json"]
        patterns = [*_within(place, ["config.json", *own]), *_PIPELINE]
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


def _uncached(name: str, snapshot: Path, place: str) -> list[str]:
    """The files that the cache lacks, and that the model has or may have."""
    import huggingface_hub
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        listed = huggingface_hub.get_cached_repo_tree(name, revision=snapshot.name)
        return [file.path for file in listed if not (snapshot / file.path).exists()]
    except CachedRepoTreeNotFoundError:
        # Files were fetched one at a time. The cache remembers those that were not there.
        possible = [Path(place, "tokenizer_config.json").as_posix(), MODULES_FILE]
        if (snapshot / MODULES_FILE).exists():
            possible += [Path(place, "sentence_bert_config.json").as_posix(), PROMPTS_FILE]
        look_up = huggingface_hub.try_to_load_from_cache
        return [file for file in possible if look_up(name, file, revision=snapshot.name) is None]


def read_hub(reference: str) -> SavedModel:
    """A partly filled cache gives the same numbers as a full one, or a refusal."""
    snapshot = download(reference)
    place = "/".join(encoder_folder(snapshot).relative_to(snapshot).parts)
    uncached = _uncached(reference.partition("@")[0], snapshot, place)

    def lacks(patterns: list[str]) -> str:
        return ", ".join(file for own in patterns for file in fnmatch.filter(uncached, own))

    def check_cached(patterns: list[str]) -> None:
        if needed := lacks(patterns):
            raise InputError(f"The cache lacks {needed} of hf:{reference}. Load it once online.")

    has_tokenizer = (snapshot / place / "tokenizer.json").exists()
    tokenizer = ["tokenizer_config.json"] if has_tokenizer else [*_TOKENIZER, *_VOCABULARY]
    check_cached(_within(place, [*_WEIGHTS, *tokenizer]))
    model = read_huggingface(snapshot, f"hf:{reference}")
    description = model.config
    sentence_config = _within(place, [_SENTENCE_CONFIG])
    if description.task:
        # They may hold a cross-encoder's activation and its length.
        check_cached([PROMPTS_FILE, *sentence_config])
    # transformers never asks for modules.json, and a model with a head seldom has one.
    is_plain = (description.objective or description.task) and not description.sentence_pooling
    missing = lacks([*_PIPELINE, *sentence_config])
    if missing and not (is_plain and missing == MODULES_FILE):
        unknown = f"files that the hub's cache lacks ({missing}; load it once online)"
        pipeline = PoolingConfig(description.max_length, unsupported=unknown)
        description = dataclasses.replace(description, sentence_pooling=vars(pipeline))
    return dataclasses.replace(model, config=description)
