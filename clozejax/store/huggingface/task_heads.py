"""Converts between our tasks and the fine-tuned heads of `transformers`: classes and configs."""

import dataclasses
from typing import Any

from clozejax.disk.json_text import JsonObject
from clozejax.errors import InputError, config_key, flag
from clozejax.families.published import HFMapping
from clozejax.migrations import upgrade_task
from clozejax.store.huggingface.config_file import check_required, is_early_export
from clozejax.store.huggingface.weights import Arrays
from clozejax.tasks.settings import TaskSettings

_CLASSES = {
    ("classify", "linear"): "ForSequenceClassification",
    ("regress", "linear"): "ForSequenceClassification",
    ("rank", "linear"): "ForSequenceClassification",
    ("tag", "linear"): "ForTokenClassification",
    ("choice", "linear"): "ForMultipleChoice",
    ("qa", "linear"): "ForQuestionAnswering",
    ("qa", "xlnet"): "ForQuestionAnswering",
}
# Where an export keeps what their config has no place for.
_TASK_KEY = "clozejax_task"
_ACTIVATION_KEY = "sbert_ce_default_activation_function"
_IDENTITY, _SIGMOID = "torch.nn.modules.linear.Identity", "torch.nn.modules.activation.Sigmoid"
_QA_MAX_LENGTH = 384
_BEAM = {"start_n_top": 5, "end_n_top": 5}


def head_class(mapping: HFMapping, task: TaskSettings, arrays: Arrays) -> str:
    """Returns the end of the class name for a task, and refuses a task that has no such class."""
    head = _CLASSES.get((task.name, task.head), "")
    if task.name == "qa" and "ForQuestionAnsweringSimple" in mapping.task_heads:
        if task.head == "linear":
            head += "Simple"
    elif task.head == "xlnet":
        head = ""
    paths = [target.split()[0] for target in mapping.task_heads.get(head, {}).values()]
    lacks_pooler = "pooler/dense" in paths and "pooler/dense/kernel" not in arrays
    if not head or lacks_pooler or "head/layer_mix" in arrays:
        frozen = " on a frozen encoder" if task.frozen else ""
        advice = f"Export it with {flag('format', 'orbax')}."
        if task.head in ("mean", "normalized"):
            keys = ["task.frozen=false"] if task.frozen else []
            change = " and ".join(map(config_key, [*keys, "task.head=linear"]))
            advice = (
                f"Export it with {flag('format', 'onnx')} or orbax, or train it again with "
                f"{change}, which fine-tunes the whole model under a head that transformers has."
            )
        raise InputError(
            f"transformers has no {mapping.stem} model for {task.name} with a {task.head} head"
            f"{frozen}. {advice}"
        )
    return head


def head_config(task: TaskSettings, stored_task: JsonObject) -> dict[str, Any]:
    """Returns the keys of config.json for a task. `stored_task` is the task as we store it."""
    counts = {"qa": 2, "regress": 1, "rank": 1}
    names = list(map(str, task.labels)) or [f"LABEL_{n}" for n in range(counts.get(task.name, 0))]
    config: dict[str, Any] = {
        _TASK_KEY: stored_task | {"centre": 0.0, "spread": 1.0, "temperature": 1.0}
    }
    if names:
        config["id2label"] = dict(enumerate(names))
        config["label2id"] = {name: index for index, name in enumerate(names)}
    if task.name == "classify":
        config["problem_type"] = f"{'multi' if task.multi_label else 'single'}_label_classification"
    if task.name == "regress":
        config["problem_type"] = "regression"
    if task.name == "rank" or task.sigmoid:
        config[_ACTIVATION_KEY] = _SIGMOID if task.sigmoid else _IDENTITY
    return config


def unstandardised(task: TaskSettings, arrays: Arrays) -> Arrays:
    """Folds a regression's `centre` and `spread`, or a classifier's temperature, into its head."""
    scale = task.spread / task.temperature
    if (scale, task.centre) == (1, 0):
        return arrays
    kernel, bias = "head/classifier/kernel", "head/classifier/bias"
    scaled = {kernel: arrays[kernel] * scale, bias: arrays[bias] * scale + task.centre}
    return arrays | scaled


def head_of(mapping: HFMapping, config: JsonObject) -> str | None:
    """Returns the task head that a folder's class has, if any."""
    classes = config.get("architectures") or []
    return next((head for head in mapping.task_heads for c in classes if c.endswith(head)), None)


def _cross_encoder_activation(
    config: JsonObject, st_settings: JsonObject, default: str
) -> str | None:
    """Returns the class name of the last activation, if sentence-transformers saved the model.

    Its releases have kept that in three places, and the newest place wins.
    """
    section = config.get("sentence_transformers")
    if (
        st_settings.get("model_type") != "CrossEncoder"
        and section is None
        and _ACTIVATION_KEY not in config
    ):
        return None
    places = (
        st_settings.get("activation_fn"),
        (section or {}).get("activation_fn"),
        config.get(_ACTIVATION_KEY),
    )
    named = next(filter(None, places), default)
    if (name := named.rpartition(".")[2]) not in ("Identity", "Sigmoid"):
        raise InputError(f"This cross-encoder ends in {named}; only a sigmoid is supported.")
    return name


def _exported_task(config: JsonObject) -> TaskSettings | None:
    if not config.get(_TASK_KEY):
        return None
    try:
        return TaskSettings.from_json(upgrade_task(config[_TASK_KEY]))
    except (TypeError, KeyError, AttributeError) as error:
        raise InputError(f"{_TASK_KEY} in config.json does not describe a task: {error}") from None


def read_task(
    head: str, config: JsonObject, st_settings: JsonObject, arrays: Arrays, limit: int
) -> TaskSettings:
    """Returns the task of a head whose inputs are truncated to `limit`.

    `st_settings` is the folder's config_sentence_transformers.json.
    """
    if head.startswith("ForQuestionAnswering"):
        kind = "xlnet" if "head/start/kernel" in arrays else "linear"
        if kind == "xlnet":
            check_required(config, _BEAM, "config.json")
        task = TaskSettings("qa", min(limit, _QA_MAX_LENGTH), head=kind)
    elif head == "ForMultipleChoice":
        task = TaskSettings("choice", limit)
    else:
        outputs, problem = len(arrays["head/classifier/bias"]), config.get("problem_type")
        names = config.get("id2label") or {}
        labels = tuple(names.get(str(index), f"LABEL_{index}") for index in range(outputs))
        multi_label = problem == "multi_label_classification"
        if len(set(labels)) < outputs or (problem == "regression" and outputs > 1):
            raise InputError("config.json must name one label for each output, or one regression.")
        if head == "ForTokenClassification":
            task = TaskSettings("tag", limit, labels, numbered=True)
        elif outputs > 1 or multi_label:
            if (
                not multi_label
                and _cross_encoder_activation(config, st_settings, _IDENTITY) == "Sigmoid"
            ):
                raise InputError(
                    "This cross-encoder puts each label through a sigmoid. If several labels can "
                    "apply, set problem_type to multi_label_classification in config.json."
                )
            task = TaskSettings("classify", limit, labels, numbered=True, multi_label=multi_label)
        else:
            activation = _cross_encoder_activation(config, st_settings, _SIGMOID)
            name = "rank" if activation and problem != "regression" else "regress"
            task = TaskSettings(name, limit, sigmoid=activation == "Sigmoid")
    # transformers carries our key along when it fine-tunes the model for something else.
    exported = _exported_task(config)
    if exported and (exported.name, tuple(map(str, exported.labels))) == (task.name, task.labels):
        length = exported.max_length if is_early_export(config) else limit
        return dataclasses.replace(exported, sigmoid=task.sigmoid, max_length=length)
    return task
