"""Fetches `hf:NAME[@REVISION]`: its JSON, its vocabulary and its safetensors, and no code."""

import dataclasses
import fnmatch
import functools
import glob
import platform
from pathlib import Path
from typing import NamedTuple

import jax

from clozejax.devices import hosts
from clozejax.errors import InputError, Unavailable
from clozejax.store.huggingface.config_file import model_type_of
from clozejax.store.huggingface.hub_errors import explained, is_outage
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
_MACHINES_AT_ONCE = 4


class _Download(NamedTuple):
    snapshot: Path | None
    error: InputError | Unavailable | None
    """Why there is no snapshot, or the outage that may have left it incomplete."""


_downloaded: dict[str, _Download] = {}
"""What the hosts of a run have downloaded together, by reference."""


def _within(subfolder: str, patterns: list[str]) -> list[str]:
    return (
        [f"{glob.escape(subfolder)}/{pattern}" for pattern in patterns] if subfolder else patterns
    )


def _patterns(subfolder: str) -> list[str]:
    """Returns the patterns of all the files to download."""
    tokenizer = [*_TOKENIZER, *_VOCABULARY]
    encoder = ["config.json", *_WEIGHTS, *tokenizer, _SENTENCE_CONFIG, "adapter_config.json"]
    return [*_within(subfolder, encoder), *_POOLING]


def _encoder_config(name: str, revision: str | None) -> tuple[Path, str]:
    """Fetches the encoder's config.json. Returns the snapshot, and the subfolder that holds it."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    outage = None
    try:
        snapshot = Path(hf_hub_download(name, MODULES_FILE, revision=revision)).parent
        if subfolder := encoder_path(snapshot):
            hf_hub_download(name, f"{subfolder}/config.json", revision=revision)
            return snapshot, subfolder
    except EntryNotFoundError as error:
        outage = error if is_outage(error) else None
    try:
        return Path(hf_hub_download(name, "config.json", revision=revision)).parent, ""
    except EntryNotFoundError:
        # The file that the hub failed to send may have said where config.json is.
        if outage:
            raise outage from outage.__cause__
        raise


def _is_complete(name: str, snapshot: Path) -> bool:
    """Returns whether the cache has a commit's list of files, and all of those that are read."""
    import huggingface_hub
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        listed = huggingface_hub.get_cached_repo_tree(name, revision=snapshot.name)
    except CachedRepoTreeNotFoundError:
        return False
    uncached = [file.path for file in listed if not (snapshot / file.path).exists()]
    subfolder = encoder_path(snapshot) if (snapshot / MODULES_FILE).exists() else ""
    return not any(fnmatch.filter(uncached, pattern) for pattern in _patterns(subfolder))


def _download(reference: str, commit: str | None = None) -> _Download:
    """Downloads a model, at `commit` if that is given. Offline, it is whatever the cache has."""
    import huggingface_hub
    from huggingface_hub.errors import IncompleteSnapshotError

    name, _, named = reference.partition("@")
    revision, snapshot = commit or named or None, None
    try:
        snapshot, subfolder = _encoder_config(name, revision)
        # Before the weights, so that a model we cannot read is refused at once.
        model_type_of(read_json(snapshot / subfolder / "config.json"), f"hf:{reference}")
        if _is_complete(name, snapshot):
            return _Download(snapshot, None)
        fetch = functools.partial(
            huggingface_hub.snapshot_download,
            name,
            revision=revision,
            allow_patterns=_patterns(subfolder),
        )
        snapshot = Path(fetch())
    except IncompleteSnapshotError as error:
        return _Download(snapshot, explained(error, reference) if is_outage(error) else None)
    except InputError as error:
        return _Download(None, error)
    except Exception as error:  # The hub's errors, and those of its HTTP client.
        return _Download(None, explained(error, reference))
    if _is_complete(name, snapshot):
        return _Download(snapshot, None)
    # When the hub fails to list the files, its client returns what is cached and drops the error.
    try:
        api = huggingface_hub.HfApi()
        list(api.list_repo_tree(name, revision=api.model_info(name, revision=revision).sha))
        return _Download(Path(fetch()), None)
    except Exception as error:
        return _Download(snapshot, explained(error, reference) if is_outage(error) else None)


def _cached(name: str, commit: str) -> _Download | None:
    """Returns a commit that the cache has in full. The hub is not asked."""
    import huggingface_hub

    for file in (MODULES_FILE, "config.json"):
        path = huggingface_hub.try_to_load_from_cache(name, file, revision=commit)
        if isinstance(path, str) and _is_complete(name, Path(path).parent):
            return _Download(Path(path).parent, None)
    return None


def download_on_all_hosts(source: str) -> None:
    """Downloads a run's `hf:` model for later reads, without a rush on the hub. All must call it.

    The leader goes first, and picks the commit. The processes whose caches then lack it take turns.
    A failure is raised when the model is read, since a restart may do without the model.
    """
    reference = source.removeprefix("hf:")
    if jax.process_count() == 1 or reference == source:
        return
    name = reference.partition("@")[0]

    def lead() -> tuple[str, str, bool]:
        snapshot, error = _downloaded[reference] = _download(reference)
        return snapshot.name if snapshot else "", str(error), isinstance(error, Unavailable)

    commit, message, is_transient = hosts.from_leader(lead)
    if not commit:
        _downloaded[reference] = _Download(
            None, (Unavailable if is_transient else InputError)(message)
        )
        return
    result = _downloaded[reference] if hosts.is_leader() else _cached(name, commit)
    while any(machines := hosts.gather("" if result else platform.node() or "unnamed")):
        # One process for each machine, whose others most likely share its cache.
        turns = [machines.index(machine) for machine in dict.fromkeys(machines) if machine]
        if jax.process_index() in turns[:_MACHINES_AT_ONCE]:
            result = _download(reference, commit)
        hosts.gather(None)
        result = result or _cached(name, commit)
    assert result
    _downloaded[reference] = result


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


def download(reference: str) -> tuple[Path, Exception | None]:
    """Returns a model's snapshot, and the outage that may have left it incomplete."""
    snapshot, error = _downloaded[reference] if reference in _downloaded else _download(reference)
    if snapshot is None:
        assert error
        raise error
    return snapshot, error


def read_hub(reference: str) -> SavedModel:
    """Reads a model from the hub. A partly filled cache gives the same numbers, or a refusal."""
    snapshot, outage = download(reference)
    try:
        return _read_snapshot(reference, snapshot, is_final=outage is None)
    except InputError:
        if outage:
            raise outage from None
        raise


def _read_snapshot(reference: str, snapshot: Path, is_final: bool) -> SavedModel:
    """Reads a snapshot. One that `is_final` loads without its pipeline, if the cache lacks that."""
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
        if not is_final:
            check_cached([*_POOLING, *sentence_config])
        unknown = f"files that the hub's cache lacks ({missing}; load it once online)"
        pooling = PoolingConfig(model_config.max_length, unsupported=unknown)
        model_config = dataclasses.replace(model_config, sentence_pooling=vars(pooling))
    return dataclasses.replace(model, config=model_config)
