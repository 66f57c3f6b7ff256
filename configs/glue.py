"""GLUE's nine tasks, each judged by its own metric. `data.train` may be the task's folder.

`sweep` also takes `glue:all`, with the folder that holds those.
"""

from ml_collections import ConfigDict

from clozejax.config import load_config, pick_variant
from clozejax.errors import InputError

METRICS = {
    "cola": "matthews",
    "sst2": "accuracy",
    "mrpc": "f1",
    "stsb": "spearman",
    "qqp": "f1",
    "mnli": "accuracy",
    "qnli": "accuracy",
    "rte": "accuracy",
    "wnli": "accuracy",
}


def get_config(name: str = "sst2") -> ConfigDict:
    if name == "all":
        raise InputError("glue:all is nine runs or more, so give it to the command sweep.")
    metric = pick_variant(METRICS, name)
    preset = "finetune:regress" if name == "stsb" else "finetune:classify"
    config = load_config(preset, {"init_from": "unset", "data.train": "unset"})
    config.init_from = config.data.train = ""
    config.task.metric = metric
    config.data.max_length = 128
    return config
