"""Fetching `hf:NAME[@REVISION]`: its JSON, its vocabulary and its safetensors, and no code."""

import dataclasses
import fnmatch
import logging
from pathlib import Path

from clozejax.errors import InputError
from clozejax.store.huggingface.pooling_files import PROMPTS_FILE, Pipeline
from clozejax.store.huggingface.reading import model_type_of, read_huggingface
from clozejax.store.saved import SavedModel, read_json

log = logging.getLogger(__name__)

_WEIGHTS = ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"]
_TOKENIZER = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
_VOCABULARY = ["added_tokens.json", "vocab.txt", "vocab.json", "merges.txt"]
_PIPELINE = ["modules.json", "sentence_*_config.json", "*Pooling/config.json", PROMPTS_FILE]


def download(reference: str) -> Path:
    """Offline, this is whatever the cache has."""
    import huggingface_hub
    from huggingface_hub.errors import IncompleteSnapshotError

    name, _, revision = reference.partition("@")
    try:
        config = huggingface_hub.hf_hub_download(name, "config.json", revision=revision or None)
        # Before the weights, so that a model we cannot read is refused at once.
        model_type_of(read_json(Path(config)), f"hf:{reference}")
        patterns = ["config.json", *_WEIGHTS, *_TOKENIZER, *_VOCABULARY, *_PIPELINE]
        return Path(
            huggingface_hub.snapshot_download(
                name, revision=revision or None, allow_patterns=patterns
            )
        )
    except IncompleteSnapshotError:
        return Path(config).parent
    except InputError:
        raise
    except Exception as error:  # The hub's errors, and those of its HTTP client.
        cause = " ".join(str(error).split())
        raise InputError(
            f"hf:{reference} could not be fetched. Check the name and the network, or give a "
            f"folder that holds it. ({cause:.200})"
        ) from None


def _uncached(name: str, snapshot: Path) -> list[str]:
    """The files that the cache lacks, and that the model has or may have."""
    import huggingface_hub
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        listed = huggingface_hub.get_cached_repo_tree(name, revision=snapshot.name)
        return [file.path for file in listed if not (snapshot / file.path).exists()]
    except CachedRepoTreeNotFoundError:
        # Files were fetched one at a time. The cache remembers those that were not there.
        possible = ["tokenizer_config.json", "modules.json"]
        if (snapshot / "modules.json").exists():
            possible += ["sentence_bert_config.json", PROMPTS_FILE]
        look_up = huggingface_hub.try_to_load_from_cache
        return [file for file in possible if look_up(name, file, revision=snapshot.name) is None]


def read_hub(reference: str) -> SavedModel:
    """A partly filled cache gives the same numbers as a full one, or a refusal."""
    snapshot = download(reference)
    uncached = _uncached(reference.partition("@")[0], snapshot)

    def lacks(patterns: list[str]) -> str:
        return ", ".join(file for own in patterns for file in fnmatch.filter(uncached, own))

    def check_cached(patterns: list[str]) -> None:
        if needed := lacks(patterns):
            raise InputError(f"The cache lacks {needed} of hf:{reference}. Load it once online.")

    has_tokenizer = (snapshot / "tokenizer.json").exists()
    check_cached(_WEIGHTS if has_tokenizer else [*_WEIGHTS, *_TOKENIZER, *_VOCABULARY])
    if lacks(["tokenizer_config.json"]):
        log.warning("hf:%s is read without tokenizer_config.json, which is not cached.", reference)
    model = read_huggingface(snapshot, f"hf:{reference}")
    description = model.description
    if description.task:
        check_cached([PROMPTS_FILE])  # It may hold a cross-encoder's activation.
    # transformers never asks for modules.json, and a model with a head seldom has one.
    is_plain = (description.objective or description.task) and not description.sentence_pooling
    if (missing := lacks(_PIPELINE)) and not (is_plain and missing == "modules.json"):
        unknown = f"files that the hub's cache lacks ({missing}; load it once online)"
        pipeline = Pipeline(description.max_length, unsupported=unknown)
        description = dataclasses.replace(description, sentence_pooling=vars(pipeline))
    return dataclasses.replace(model, description=description)
