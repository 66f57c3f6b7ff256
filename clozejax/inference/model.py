"""The loaded model."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.data.files import check_text
from clozejax.data.labelled.items import Reading
from clozejax.data.records import Record
from clozejax.devices.precision import compute_dtype
from clozejax.disk.paths import as_path
from clozejax.errors import InputError
from clozejax.families import build_encoder
from clozejax.inference.batching import Runner
from clozejax.inference.embedding import embed_as_published, embed_texts
from clozejax.inference.filling import Blank, fill_blanks
from clozejax.inference.scoring import Method, Score, score_texts
from clozejax.layers.architecture import Execution, Params
from clozejax.problems.objectives import Objective, ObjectiveSettings, build_objective
from clozejax.store.saved import SavedModel, write_model
from clozejax.text.layout import Row, stack_rows

if TYPE_CHECKING:
    from clozejax.inference.predicting import Predictor

log = logging.getLogger(__name__)


def _texts(texts: str | Iterable[str]) -> list[str]:
    listed = [texts] if isinstance(texts, str) else list(texts)
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise InputError(f"Text {index} is not a string: {text!r:.40}")
        check_text(text, f"Text {index}")
    return listed


class Model:
    """An encoder with its tokenizer and its head. Get one from `clozejax.load`."""

    def __init__(self, saved: SavedModel, precision: str = "float32", batch_size: int = 32) -> None:
        if precision not in ("auto", "float32", "bfloat16", "float16") or batch_size < 1:
            raise InputError(f"Cannot run with precision={precision!r}, batch_size={batch_size}.")
        description = saved.description
        self.params: Params = jax.device_put(saved.params)
        self.module = build_encoder(description.architecture, Execution(compute_dtype(precision)))
        self._saved = dataclasses.replace(saved, params=self.params)
        self._precision = precision
        self._runner = Runner(saved.layout, description.max_length, batch_size, self.params)

    @property
    def _objective(self) -> Objective:
        name = self._saved.description.objective
        if name is None:
            raise InputError(
                "This model has no trained head that predicts words, so it cannot score or fill "
                "text. Use the pretrained model that it came from, or train one onto it with "
                "`--config adapt --config.init_from=MODEL`."
            )
        return build_objective(self.module, self._saved.layout, ObjectiveSettings(name))

    @property
    def _predictor(self) -> "Predictor":
        from clozejax.inference.predicting import Predictor
        from clozejax.problems.tasks import TASKS

        settings = self._saved.description.task
        if settings is None:
            raise InputError(
                "This model has no trained head for a task, so it cannot predict. Fine-tune it "
                "first: `--config finetune:TASK --config.init_from=MODEL`."
            )
        task = TASKS[settings.name](self.module, self._saved.layout, settings)
        return Predictor(task, self._saved.tokenizer, self._runner)

    def predict(self, records: Iterable[str | Mapping[str, Any]]) -> list[dict[str, Any]]:
        """For each record of the model's task, or plain text, the fields that `predict` prints."""
        predictor, items = self._predictor, []
        reading = Reading(labelled=False, columns=predictor.task.settings.columns)
        for index, given in enumerate([records] if isinstance(records, str | Mapping) else records):
            if not isinstance(given, str | Mapping):
                raise InputError(f"Record {index} is neither a string nor a dict: {given!r:.40}")
            record = Record({"text": given} if isinstance(given, str) else given, f"Record {index}")
            items.append(predictor.task.format.item(record, reading))
        return predictor.predict(items)

    def score(
        self, texts: str | Iterable[str], *, within_word: bool = False, passes: int | None = None
    ) -> list[Score]:
        """The log-probability of each token given the others, for texts of any length.

        With `passes=K`, a masked model hides every K-th token at once, and so takes K passes.
        """
        return self._score(_texts(texts), Method(within_word, passes))

    def _score(self, texts: list[str], method: Method, prefer: bool = False) -> list[Score]:
        tokenizer = self._saved.tokenizer
        return score_texts(self._runner, self._objective, tokenizer, texts, method, prefer)

    def fill(
        self, text: str, *, top: int = 5, candidates: Sequence[str] | None = None
    ) -> list[Blank]:
        """For each `[MASK]`, its `top` pieces, or the `candidates` in order of probability."""
        tokenizer, words = self._saved.tokenizer, _texts(candidates or [])
        return fill_blanks(self._runner, self._objective, tokenizer, _texts([text])[0], top, words)

    def embed(
        self, texts: str | Iterable[str], *, layer: int | None = None, pool: str | None = None
    ) -> np.ndarray:
        """float32 [texts, width]. Layer 0 is the embeddings; `pool` is mean, max or cls."""
        tokenizer, recipe = self._saved.tokenizer, self._saved.description.sentence_pooling
        if recipe and layer is None and pool is None:
            return embed_as_published(self._runner, self.module, tokenizer, _texts(texts), recipe)
        encoded = tokenizer.encode([text if text.strip() else "" for text in _texts(texts)])
        layer = -1 if layer is None else layer
        return embed_texts(self._runner, self.module, encoded, layer, pool or "mean")

    def tokenize(self, texts: Iterable[str | Sequence[str]], *, length: int | None = None) -> Row:
        """A batch for `module`: a row for each text or pair, as long as `length` or the longest."""
        layout, limit = self._saved.layout, self._saved.description.max_length
        items = [_texts(item) for item in ([texts] if isinstance(texts, str) else texts)]
        if {len(item) for item in items} not in ({1}, {2}):
            raise InputError("tokenize takes one or more texts, or one or more pairs of texts.")
        if length is not None and not -layout.room(0, len(items[0])) < length <= limit:
            raise InputError(f"length={length} must hold some text, and be at most {limit}.")
        whole = [[text.ids for text in self._saved.tokenizer.encode(item)] for item in items]
        examples = [layout.lay_out(layout.truncate(ids, length or limit)) for ids in whole]
        pairs = zip(whole, examples, strict=True)
        if cut := sum(sum(map(len, ids)) > example.real.sum() for ids, example in pairs):
            log.warning("%d text(s) were cut to %d tokens.", cut, length or limit)
        length = length or max(map(len, examples))
        return stack_rows([layout.pad(example, length) for example in examples])

    def with_params(self, params: Params) -> "Model":
        """The same model with other weights."""
        old, new = (
            {jax.tree_util.keystr(path): np.shape(x) for path, x in jax.tree.leaves_with_path(tree)}
            for tree in (self.params, params)
        )
        for name in sorted(old.keys() | new.keys()):
            if old.get(name) != new.get(name):
                raise InputError(f"params{name} must have shape {old.get(name)}: {new.get(name)}.")
        arrays = [jnp.asarray(x, jnp.float32) for x in jax.tree.leaves(params)]
        params = jax.tree.unflatten(jax.tree.structure(self.params), arrays)
        saved = dataclasses.replace(self._saved, params=params)
        return Model(saved, self._precision, self._runner.batch_size)

    def save(self, folder: str | os.PathLike[str], *, format: str = "orbax") -> None:
        """Writes a folder that stands alone: our own (`orbax`), or one for `huggingface`."""
        if format == "huggingface":
            from clozejax.store.huggingface.export import write_huggingface

            write_huggingface(as_path(folder), self._saved)
        elif format == "orbax":
            write_model(as_path(folder), self._saved)
        else:
            raise InputError(f"The format must be orbax or huggingface, not {format!r}.")
