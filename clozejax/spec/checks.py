"""Refuses values of a config that do not go together."""

import math
from collections.abc import Iterable, Mapping

from clozejax.errors import InputError, config_key, flag, require
from clozejax.families import FAMILIES, family_of
from clozejax.io.find import entries_of
from clozejax.layers.architecture import Architecture
from clozejax.objectives import OBJECTIVES
from clozejax.spec.keys import KEYS, LENGTH_KEYS, RunSpec
from clozejax.tasks import TASKS


def _check_owners(
    spec: RunSpec, keys_by_owner: Mapping[str, Iterable[str]], current: str, message: str
) -> None:
    """Refuses a key that only other families, or other tasks, than the `current` one take."""
    for name in (name for names in keys_by_owner.values() for name in names):
        owners = [owner for owner, names in keys_by_owner.items() if name in names]
        require(current in owners or not spec[name], message.format(name, " or ".join(owners)))


def _check_weights(spec: RunSpec) -> None:
    try:
        weights = list(map(float, spec.data.weights.split(",")))
    except ValueError:
        weights = []
    require(
        0 < sum(weights) < math.inf and min(weights) >= 0,
        f"data.weights must be numbers such as 0.7,0.3, not {spec.data.weights!r}.",
    )
    entries = entries_of(spec.data.train)
    require(
        len(weights) == len(entries) or not entries,
        f"data.weights has {len(weights)} number(s), but data.train has {len(entries)} entries. "
        "Give one for each, in their order.",
    )


def check_run(spec: RunSpec) -> None:
    train, sizes = spec.train, list(vars(spec.mesh).values())
    require(
        sum(spec[name] is not None for name in LENGTH_KEYS) <= 1,
        "Set train.steps or train.epochs only, or else train.tokens.",
    )
    require(not (spec.init_from and spec.resume_from), "Set init_from or resume_from, not both.")
    if spec.data.weights:
        _check_weights(spec)
    # A run's config.json has every key, whether or not it is in use.
    if "optimizer.decay" in spec.set_by_user and "format_version" not in spec.set_by_user:
        require(
            spec.optimizer.schedule == "wsd"
            or spec.optimizer.decay == KEYS["optimizer.decay"].default,
            "optimizer.decay needs optimizer.schedule=wsd.",
        )
    require(train.pack is None or not spec.pretrains, "train.pack is only for fine-tuning.")
    classifies = spec.task.name == "classify"
    require(train.epochs != 0 or classifies, "train.epochs must be above 0.")
    require(spec.optimizer.learning_rate != 0, "optimizer.learning_rate must be above 0.")
    require(
        spec.data.valid or spec.data.hold_out or classifies,
        "Set data.valid, or data.hold_out above 0.",
    )
    require(
        train.batch_size % train.accumulate == 0,
        f"train.accumulate={train.accumulate} must divide train.batch_size={train.batch_size}.",
    )
    require(
        0 not in sizes and sizes.count(-1) <= 1,
        "mesh.data, mesh.fsdp and mesh.tensor must be positive, except that one may be -1.",
    )
    require(
        spec.tokenizer.kind != "bpe" or spec.tokenizer.vocab_size >= 261,
        "tokenizer.vocab_size must be at least 261 for bpe: the bytes and five special tokens.",
    )
    require(
        spec.optimizer.name != "sgd" or not spec.optimizer.sparse,
        "optimizer.name=sgd needs optimizer.sparse=false.",
    )
    require(0 < spec.optimizer.layer_decay <= 1, "optimizer.layer_decay must be in (0, 1].")


def check_task(spec: RunSpec) -> None:
    task, message = spec.task, "{} is for the task {} only."
    owners = [name for name, kind in TASKS.items() if task.head in kind.heads]
    require(
        task.head == "auto" or task.name in owners,
        message.format(f"task.head={task.head}", " or ".join(owners)),
    )
    _check_owners(
        spec, {name: kind.defaults.keys for name, kind in TASKS.items()}, task.name, message
    )
    for name in ("task.frozen", "task.metric", "train.patience", "optimizer.sparse"):
        require(not (spec.pretrains and spec[name]), f"{name} is for fine-tuning only.")
    require(spec.pretrains or spec.tuner.name == "none", "tuner.name is for pretraining.")
    for name in ("data.max_tokens", "data.weights", "train.tokens", "train.evaluate"):
        require(spec.pretrains or not spec[name], f"{name} is for a corpus.")


def _check_family_keys(spec: RunSpec, architecture: Architecture, section: str) -> None:
    keys_by_owner = {
        x.title: [k for k in x.keys if k.startswith(section)] for x in FAMILIES.values()
    }
    _check_owners(spec, keys_by_owner, family_of(architecture).title, "{} needs {}.")


def check_new_model(spec: RunSpec, architecture: Architecture) -> None:
    positions = family_of(architecture).positions
    require(
        architecture.positions in positions,
        f"model.positions must be {' or '.join(positions)} for {architecture.encoder}.",
    )
    architecture.check()
    require(
        not spec.converts,
        "objective.name=streams converts a trained masked model. Add "
        f"{config_key('init_from')}=MODEL.",
    )
    _check_family_keys(spec, architecture, "model.")
    require(
        not architecture.reads_bytes or spec.tokenizer.kind == "word" or spec.tokenizer.path,
        "A character CNN reads words. Set tokenizer.kind=word, or model.characters=0.",
    )


def check_compatible(spec: RunSpec, architecture: Architecture) -> None:
    """Refuses a sequence length, an objective or a task that does not suit the model."""
    objective, length = spec.objective, spec.length
    require(
        length <= (architecture.limit or length),
        f"data.max_length={length} is more than model.max_positions={architecture.limit}.",
    )
    if not spec.pretrains:
        require(
            not architecture.causal,
            f"{family_of(architecture).title} reads from left to right, and is here to score text. "
            "Fine-tune an encoder, such as BERT or ModernBERT.",
        )
        return
    fitting = [name for name, kind in OBJECTIVES.items() if architecture.encoder in kind.families]
    fitting = [*family_of(architecture).objectives, *fitting]
    if objective.name not in fitting:
        message = (
            f"objective.name={objective.name} does not train a {architecture.encoder} encoder; "
            f"{' or '.join(fitting)} does."
        )
        if spec.converts:
            message += " Only a masked model, such as BERT, can be converted."
        raise InputError(message)
    require(
        not (spec.converts and objective.next_sentence),
        "objective.next_sentence cannot be set for a conversion.",
    )
    require(
        not (spec.converts and spec.tokenizer.add_words),
        "A conversion does not train the table of words. Use tokenizer.add_words with "
        f"{flag('config', 'adapt')} on the original, and convert the result.",
    )
    require(objective.teacher <= 1, "objective.teacher is a share, so at most 1.")
    require(objective.mask_share, "objective.mask_share must be above 0.")
    require(
        objective.keep_share + objective.random_share <= 1,
        "objective.keep_share and objective.random_share add up to more than 1.",
    )
    _check_family_keys(spec, architecture, "objective.")
    require(
        spec.tuner.name == "none" or objective.name == "masked",
        "tuner.name tunes masking, so it needs that objective.",
    )
    require(objective.reuse or not objective.memory, "objective.memory needs objective.reuse.")
    require(
        objective.reuse <= length - 5,
        f"objective.reuse={objective.reuse} must be at least 5 below data.max_length={length}.",
    )
