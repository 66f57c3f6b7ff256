"""Which values of a config go together."""

from typing import Any

from clozejax.errors import InputError

# For each encoder; the first objective is its own.
_OBJECTIVES = {
    "two_tower": ["cloze", "bilm", "triplet"],
    "bert": ["masked", "streams"],
    "xlnet": ["permutation", "masked"],
}
_POSITIONS = {
    "two_tower": ["sinusoidal", "rotary"],
    "bert": ["learned", "rotary"],
    "xlnet": ["relative"],
}
_HEADS = {"crf": "tag", "xlnet": "qa", "kernels": "rank"}


def _require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def check_run(config: Any) -> None:
    train, sizes = config.train, list(config.mesh.values())
    _require(train.steps is None or train.epochs is None, "Set train.steps or train.epochs only.")
    _require(train.epochs != 0, "train.epochs must be above 0.")
    _require(config.optimizer.learning_rate != 0, "optimizer.learning_rate must be above 0.")
    _require(config.data.valid or config.data.hold_out, "Set data.valid, or data.hold_out above 0.")
    _require(
        train.batch_size % train.accumulate == 0,
        f"train.accumulate={train.accumulate} must divide train.batch_size={train.batch_size}.",
    )
    _require(
        0 not in sizes and sizes.count(-1) <= 1,
        "mesh.data, mesh.fsdp and mesh.tensor must be positive, except that one may be -1.",
    )
    _require(
        config.tokenizer.kind != "bpe" or config.tokenizer.vocab_size >= 261,
        "tokenizer.vocab_size must be at least 261 for bpe: the bytes and five special tokens.",
    )


def check_task(config: Any) -> None:
    task = config.task
    _require(
        task.name == "none" or config.init_from,
        "Fine-tuning starts from a pretrained model. Add --config.init_from=MODEL.",
    )
    needed = {f"task.head={task.head}": _HEADS.get(task.head)}
    needed |= {f"task.{key}": "classify" for key in ("multi_label", "class_weights") if task[key]}
    for name, owner in needed.items():
        _require(owner in (None, task.name), f"{name} is for the task {owner} only.")
    for name in ("task.frozen", "task.metric", "train.patience", "optimizer.sparse"):
        _require(task.name != "none" or not config[name], f"{name} is for fine-tuning only.")
    _require(task.name == "none" or config.tuner.name == "none", "tuner.name is for pretraining.")
    _require(task.name == "none" or not config.data.max_tokens, "data.max_tokens is for a corpus.")
    _require(
        config.optimizer.name != "sgd" or not config.optimizer.sparse,
        "optimizer.name=sgd needs optimizer.sparse=false.",
    )
    _require(0 < config.optimizer.layer_decay <= 1, "optimizer.layer_decay must be in (0, 1].")


def check_model(model: Any) -> None:
    _require(
        model.positions in _POSITIONS[model.encoder],
        f"model.positions must be {' or '.join(_POSITIONS[model.encoder])} for {model.encoder}.",
    )
    _require(model.width % 2 == 0, f"model.width={model.width} must be even.")
    for name in ("heads", "combination_heads"):
        heads = model[name] or model.heads
        _require(
            model.width % heads == 0, f"model.{name}={heads} must divide model.width={model.width}."
        )
        _require(
            model.positions != "rotary" or model.width // heads % 2 == 0,
            f"Rotary positions need model.width / model.{name} to be even.",
        )


def check_vocabulary(config: Any) -> None:
    model, tokenizer = config.model, config.tokenizer
    for name in ("characters", "cutoffs"):
        _require(model.encoder == "two_tower" or not model[name], f"model.{name} needs two_tower.")
    _require(
        not model.characters or tokenizer.kind == "word" or tokenizer.path,
        "A character CNN reads words. Set tokenizer.kind=word, or model.characters=0.",
    )
    listed = [part.strip() for part in model.cutoffs.split(",") if model.cutoffs]
    starts = [0, *(int(part) if part.isdecimal() else 0 for part in listed)]
    _require(
        starts == sorted(set(starts)),
        f"model.cutoffs must be rising numbers such as 60000,220000, not {model.cutoffs!r}.",
    )


def check_length(config: Any) -> None:
    model, length = config.model, config.data.max_length
    _require(
        model.positions != "learned" or length <= model.max_positions,
        f"data.max_length={length} is more than model.max_positions={model.max_positions}.",
    )


def resolve_objective(config: Any) -> None:
    """Settles `objective.name`, and checks the objective against the model."""
    model, objective, length = config.model, config.objective, config.data.max_length
    fitting = _OBJECTIVES[model.encoder]
    if objective.name == "auto":
        objective.name = fitting[0]
    _require(
        objective.name in fitting,
        f"objective.name={objective.name} does not train a {model.encoder} encoder; "
        f"{' or '.join(fitting)} does.",
    )
    check_length(config)
    _require(objective.mask_share, "objective.mask_share must be above 0.")
    _require(
        objective.keep_share + objective.random_share <= 1,
        "objective.keep_share and objective.random_share add up to more than 1.",
    )
    for name in ("memory", "reuse", "reverse"):
        _require(model.encoder == "xlnet" or not objective[name], f"objective.{name} needs XLNet.")
    _require(
        model.encoder != "two_tower" or not objective.next_sentence,
        "objective.next_sentence needs BERT or XLNet.",
    )
    if config.tuner.name != "none":
        _require(
            objective.name == "masked", "tuner.name tunes masking, so it needs that objective."
        )
    _require(objective.reuse or not objective.memory, "objective.memory needs objective.reuse.")
    _require(
        objective.reuse <= length - 5,
        f"objective.reuse={objective.reuse} must be at least 5 below data.max_length={length}.",
    )
