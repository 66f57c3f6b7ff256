"""The loaded model, as users see it. Each method checks its arguments and hands the work on."""

import contextlib
import dataclasses
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from clozejax.devices.precision import compute_dtype
from clozejax.disk.cache import cache_root
from clozejax.disk.paths import as_path
from clozejax.errors import InputError, flag, require
from clozejax.families import build_encoder
from clozejax.io.find import as_data, find_sources
from clozejax.io.options import ReadOptions
from clozejax.io.shares import Share
from clozejax.layers import pooling
from clozejax.layers.architecture import Execution, Params
from clozejax.model import evaluation, minimal_pairs
from clozejax.model.backend import Backend
from clozejax.model.filling import Blank, fill_blanks
from clozejax.model.nbest import read_nbest
from clozejax.model.predicting import Predictor, check_can_be_joined
from clozejax.model.proofreading import Finding, Proofread, proofread
from clozejax.model.rescoring import Rescoring, rescore_lists
from clozejax.model.results import Score
from clozejax.model.texts import (
    Records,
    as_texts,
    checked_text,
    read_prose,
    read_texts,
    read_word_list,
    refuse_file_name,
)
from clozejax.objectives import OBJECTIVES
from clozejax.retrieval.entries import read_entries
from clozejax.store.locate import open_model
from clozejax.store.saved import SavedModel, write_model
from clozejax.tasks.settings import Label
from clozejax.text.prose import Syntax
from clozejax.text.template import Row, stack_rows

log = logging.getLogger(__name__)

Column = str | int | None
"""A column's name or, in a table without a header, its number from 1."""


class Model:
    """An encoder with its tokenizer and its head. Get one from `clozejax.load` or `train`.

    Texts and records may be strings, dicts, a dict of columns, a DataFrame, a `datasets.Dataset`,
    or the `Path` of a file. Keyword arguments are the flags of the command of the same name.

    The `iter_` methods are those that the commands call. They take a `ReadOptions` and a `Share`,
    hold only a part of the input at once, and answer a pipe as it arrives.
    """

    def __init__(
        self,
        saved: SavedModel,
        precision: str = "float32",
        batch_size: int = 32,
        history: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        if precision not in ("auto", "float32", "bfloat16", "float16") or batch_size < 1:
            raise InputError(f"Cannot run with precision={precision!r}, batch_size={batch_size}.")
        self.params: Params = jax.device_put(saved.params)
        self.module = build_encoder(saved.config.architecture, Execution(compute_dtype(precision)))
        self.history = [dict(line) for line in history]
        """The lines of its run's `metrics.jsonl`."""
        self._saved = dataclasses.replace(saved, params=self.params)
        self._backend = Backend(self._saved, precision, batch_size)

    def __repr__(self) -> str:
        config, labels = self._saved.config, self.labels
        count = sum(x.size for x in jax.tree.leaves(self.params))
        facts = [config.architecture.encoder, f"{count:,} parameters"]
        if config.objective:
            facts.append(f"objective={config.objective}")
            if OBJECTIVES[config.objective].one_pass:
                facts.append("one pass")
        if config.task:
            facts.append(f"task={config.task.name}")
        if labels:
            facts.append(f"labels={labels}" if len(labels) <= 6 else f"{len(labels):,} labels")
        return f"<clozejax model: {', '.join(facts)}, max_length={config.max_length}>"

    @property
    def labels(self) -> list[Label]:
        """A task's labels, in the head's order. A model without any has an empty list."""
        task = self._saved.config.task
        return list(task.labels) if task else []

    # Scoring text.

    def score(
        self,
        texts: Records,
        *,
        within_word: bool | None = None,
        passes: int | None = None,
        split_punctuation: bool = False,
        text_column: Column = None,
        context_column: Column = None,
        paragraphs: bool = False,
        encoding: str = "utf-8",
        input_format: str = "",
        num_processes: int | None = None,
        process_id: int | None = None,
    ) -> list[Score]:
        """Returns the log-probability of each token given the others, for texts of any length.

        The rest of a token's word is hidden too, unless `within_word=False` or a one-pass model was
        trained to see it. With `passes=K`, a masked model hides every K-th token at once.
        """
        options, share = ReadOptions.of(locals()), Share.of(num_processes, process_id)
        method: Any = {"within_word": within_word, "passes": passes}
        scores = self.iter_scores(texts, options, share, **method)
        return [dataclasses.replace(x, split_punctuation=split_punctuation) for x in scores]

    def iter_scores(
        self,
        texts: Records,
        options: ReadOptions | None = None,
        share: Share | None = None,
        *,
        within_word: bool | None = None,
        passes: int | None = None,
        alternatives: int = 0,
    ) -> Iterator[Score]:
        """Yields what `score` returns. Each token also gets its likeliest `alternatives`."""
        scorer = self._backend.scorer(within_word, passes)
        stream = read_texts(as_texts(texts, "texts"), options or ReadOptions()).checked()
        for group in stream.groups(share):
            scores = scorer.score([x.text for x in group], [x.context for x in group], alternatives)
            for text, score in zip(group, scores, strict=True):
                yield dataclasses.replace(score, fields=text.fields)

    def fill(
        self, text: str, *, top: int = 5, candidates: Sequence[str] | None = None
    ) -> list[Blank]:
        """Returns, for each `[MASK]`, its `top` tokens, or the `candidates` by probability."""
        words = [candidates] if isinstance(candidates, str) else candidates
        words = [checked_text(word, "A candidate") for word in (() if words is None else words)]
        return fill_blanks(self._backend.scorer(), checked_text(text, "The text"), top, words)

    def proof(
        self,
        text: str | os.PathLike[str],
        *,
        threshold: float | None = None,
        known_words: Iterable[str] | os.PathLike[str] = (),
        within_word: bool | None = None,
        passes: int | None = None,
        encoding: str = "utf-8",
    ) -> list[Finding]:
        """Returns the words of one text, or of the files at a `Path`, that seem to be mistakes.

        It spares the `known_words`, which may be the `Path` of a file that lists them.
        """
        how: Any = {"threshold": threshold, "known_words": known_words}
        how |= {"within_word": within_word, "passes": passes}
        proofs = self.iter_proofs(text, ReadOptions(encoding=encoding), **how)
        return [finding for proof in proofs for _, finding in proof.words if finding]

    def iter_proofs(
        self,
        text: str | os.PathLike[str] | list[os.PathLike[str]],
        options: ReadOptions | None = None,
        *,
        threshold: float | None = None,
        known_words: Iterable[str] | os.PathLike[str] = (),
        within_word: bool | None = None,
        passes: int | None = None,
    ) -> Iterator[Proofread]:
        """Yields each file's text with all its words, after checking that all can be read."""
        scorer, options = self._backend.scorer(within_word, passes), options or ReadOptions()
        known = read_word_list(known_words, options)
        paths: Any = text if isinstance(text, list) else [text]
        if not (paths and all(isinstance(path, os.PathLike) for path in paths)):
            require(isinstance(text, str), "proof takes one text, as a string, or a Path.")
            refuse_file_name(text, "text", other_way="")
            prose = checked_text(text, "The text")
            yield Proofread(
                "", False, prose, proofread(scorer, prose, threshold, Syntax.PASTED, known)
            )
            return
        sources = {x.name: x for path in paths for x in find_sources(os.fspath(path), options)}
        for source in sources.values():
            if not source.is_pipe:
                read_prose(source, options)
        for name, source in sources.items():
            prose, syntax = read_prose(source, options)
            words = proofread(scorer, prose, threshold, syntax, known, name)
            yield Proofread(name, len(sources) > 1, prose, words)

    def rescore(
        self,
        nbest: Records,
        *,
        tune: Records | None = None,
        references: str | os.PathLike[str] | None = None,
        tune_references: str | os.PathLike[str] | None = None,
        weight: float | None = None,
        length_bonus: float | None = None,
        normalise: str = "auto",
        costs: bool | None = None,
        within_word: bool | None = None,
        passes: int | None = None,
        encoding: str = "utf-8",
    ) -> Rescoring:
        """Returns the `best` hypothesis of each list, and a `summary`. A string is a path."""
        options, dev = ReadOptions(encoding=encoding), None
        lists = read_nbest(as_data(nbest, "nbest"), references, options, costs)
        if tune is not None:
            dev = read_nbest(data := as_data(tune, "tune"), tune_references, options, costs)
            if dev[0].reference is None:
                raise InputError(f"{data} has no references. Add {flag('tune_references')} FILE.")
        score = self._backend.scorer(within_word, passes).score
        return rescore_lists(score, lists, dev, weight, length_bonus, normalise)

    # Tasks.

    def predict(
        self,
        records: Records,
        *,
        labels: str | Iterable[str] | None = None,
        template: str | None = None,
        task: str | None = None,
        max_length: int | None = None,
        null_threshold: float | None = None,
        text_column: Column = None,
        pair_column: Column = None,
        label_column: Column = None,
        depth: int = 100,
        query_ids: str = "auto",
        encoding: str = "utf-8",
        input_format: str = "",
        num_processes: int | None = None,
        process_id: int | None = None,
    ) -> list[dict[str, Any]]:
        """Returns what `predict` prints for each record of the model's task, or for each text.

        With `labels`, a model that was fine-tuned on entailment chooses among those.
        """
        options, share = ReadOptions.of(locals()), Share.of(num_processes, process_id)
        predictor = self._predictor(labels, template, task, max_length, null_threshold)
        data = as_texts(records, "records", predictor.task.reader.has_lists)
        return list(predictor.records(data, options, share))

    def iter_predictions(
        self,
        records: Records,
        options: ReadOptions | None = None,
        share: Share | None = None,
        *,
        format: str = "json",
        labels: str | Iterable[str] | None = None,
        template: str | None = None,
        task: str | None = None,
        max_length: int | None = None,
        null_threshold: float | None = None,
    ) -> Iterator[dict[str, Any]] | Iterator[str]:
        """Yields what `predict` returns or, in any `format` but `json`, the lines of a file."""
        if share and share.count > 1:
            check_can_be_joined(format)
        predictor = self._predictor(labels, template, task, max_length, null_threshold)
        data = as_texts(records, "records", predictor.task.reader.has_lists)
        inputs = data, options or ReadOptions(), share or Share()
        return predictor.records(*inputs) if format == "json" else predictor.lines(format, *inputs)

    def _predictor(
        self, labels: str | Iterable[str] | None, template: str | None, *changes: Any
    ) -> Predictor:
        if labels is None:
            require(template is None, f"{flag('template')} needs {flag('labels')}.")
            return self._backend.predictor.changed(*changes)
        from clozejax.model.zero_shot import check_entails, zero_shot

        check_entails(self._saved.config.task)
        return zero_shot(self._backend.predictor.changed(*changes), labels, template)

    def evaluate(
        self,
        records: Records,
        *more: Records,
        task: str | None = None,
        max_length: int | None = None,
        null_threshold: float | None = None,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
        within_word: bool | None = None,
        passes: int | None = None,
        paragraphs: bool = False,
        pairs: bool = False,
        pair_scores: bool = False,
        text_column: Column = None,
        pair_column: Column = None,
        label_column: Column = None,
        context_column: Column = None,
        good_column: Column = None,
        bad_column: Column = None,
        depth: int = 100,
        query_ids: str = "auto",
        encoding: str = "utf-8",
        input_format: str = "",
    ) -> dict[str, Any]:
        """Returns a task's or a search's metrics, the loss on text, or the accuracy on pairs.

        Here a string is a path. With `pair_scores`, the result lists each pair under that name.
        """
        options = ReadOptions.of(locals())
        names = ["records", *(f"records {number}" for number in range(2, len(more) + 2))]
        inputs = [(x, find_sources(x, options)) for x in map(as_data, [records, *more], names)]
        pairs = pairs or pair_scores or bool(good_column or bad_column)
        require(
            not (pairs and paragraphs), f"Give {flag('pairs')} or {flag('paragraphs')}, not both."
        )
        if not (pairs or paragraphs or context_column):
            prompted = self._backend.pooling(query_prompt, document_prompt)
            changes = task, max_length, null_threshold
            if report := evaluation.task_metrics(
                self._backend, inputs, options, prompted, *changes
            ):
                return report
        scorer = self._backend.scorer(within_word, passes)
        sources = [source for _, sources in inputs for source in sources]
        if not pairs and (text_column or not minimal_pairs.holds_pairs(sources[0], options)):
            return evaluation.text_loss(scorer, evaluation.text_streams(sources, options))
        read = [pair for source in sources for pair in minimal_pairs.read_pairs(source, options)]
        scores = list(minimal_pairs.score_pairs(scorer, read))
        report = minimal_pairs.pair_accuracy(read, scores) | {"conditioning": scorer.conditioning}
        return report | {"pair_scores": scores} if pair_scores else report

    # Vectors and search.

    def embed(
        self,
        texts: Records,
        *,
        layer: int | None = None,
        pool: str | None = None,
        normalize: bool = False,
        prompt: str | None = None,
        prompt_name: str | None = None,
        text_column: Column = None,
        paragraphs: bool = False,
        encoding: str = "utf-8",
        input_format: str = "",
        num_processes: int | None = None,
        process_id: int | None = None,
    ) -> np.ndarray:
        """Returns float32 [texts, width]. Layer 0 is the embeddings; `pool` is mean, max or cls.

        `prompt` goes before each text. So does the model's own prompt of that `prompt_name`.
        """
        options, share = ReadOptions.of(locals()), Share.of(num_processes, process_id)
        how: Any = {"layer": layer, "pool": pool, "prompt": prompt, "prompt_name": prompt_name}
        blocks = self.iter_embeddings(texts, options, share, normalize=normalize, **how)
        return np.concatenate(list(blocks))

    def iter_embeddings(
        self,
        texts: Records,
        options: ReadOptions | None = None,
        share: Share | None = None,
        *,
        layer: int | None = None,
        pool: str | None = None,
        normalize: bool = False,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> Iterator[np.ndarray]:
        """Yields the rows of `embed` in blocks. The first is empty, and gives their width."""
        if prompt_name is not None:
            require(prompt is None, f"Give {flag('prompt')} or {flag('prompt_name')}, not both.")
            prompt = self._backend.pooling().prompt_for(prompt_name)
        stream = read_texts(as_texts(texts, "texts"), options or ReadOptions()).checked()
        yield self._backend.embed([], prompt, prompt_name, layer, pool)
        for group in stream.groups(share):
            vectors = self._backend.embed([x.text for x in group], prompt, prompt_name, layer, pool)
            yield pooling.normalize(vectors) if normalize else vectors

    def search(
        self,
        documents: Records,
        queries: Records,
        top: int = 10,
        *,
        hybrid: bool = False,
        rerank: "str | os.PathLike[str] | Model | None" = None,
        depth: int = 100,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
        cache: bool = True,
        text_column: Column = None,
        id_column: Column = None,
        query_column: Column = None,
        query_ids: str = "auto",
        encoding: str = "utf-8",
        input_format: str = "",
    ) -> list[dict[str, Any]]:
        """Returns, for each query, its `query_id`, the `query` and its `hits`, the best first.

        As `documents` a string is a path, and as `queries` it is one query.
        """
        options = ReadOptions.of(locals())
        how: Any = {"query_prompt": query_prompt, "document_prompt": document_prompt}
        how |= {"top": top, "hybrid": hybrid, "rerank": rerank, "cache": cache}
        return list(self.iter_hits(documents, queries, options, **how))

    def iter_hits(
        self,
        documents: Records,
        queries: Records,
        options: ReadOptions | None = None,
        *,
        top: int = 10,
        hybrid: bool = False,
        rerank: "str | os.PathLike[str] | Model | None" = None,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
        cache: bool = True,
    ) -> Iterator[dict[str, Any]]:
        """Yields what `search` returns. `options.depth` is how many hits `rerank` reads."""
        backend, options = self._backend, options or ReadOptions()
        is_count = isinstance(top, int | np.integer) and top > 0
        require(is_count, f"{flag('top')} must be a whole number above 0, not {top!r}.")
        if rerank and not isinstance(rerank, Model):
            rerank = Model(open_model(rerank), backend.precision, backend.batch_size)
        reranker = rerank._backend.reranker() if isinstance(rerank, Model) else None
        collection = read_entries(as_data(documents, "documents"), "documents", options)
        asked = read_entries(as_texts(queries, "queries"), "queries", options)
        with contextlib.nullcontext(cache_root()) if cache else tempfile.TemporaryDirectory() as at:
            searcher = backend.searcher(backend.pooling(query_prompt, document_prompt), Path(at))
            yield from searcher.search(collection, asked, top, hybrid, reranker, options.depth)

    # The model in other programs.

    def tokenize(
        self, texts: Records | Iterable[Sequence[str]], *, length: int | None = None
    ) -> Row:
        """Returns a batch for `module`, with a sequence for each text or pair of texts.

        They are padded to `length`, or else to the longest.
        """
        template, config = self._saved.template, self._saved.config
        inputs: Any = texts
        is_table = hasattr(texts, "columns") or hasattr(texts, "features")
        if is_table or isinstance(texts, str | os.PathLike | Mapping):
            inputs = [x.text for x in read_texts(as_texts(inputs, "texts"), ReadOptions())]
        inputs = [_one_text_or_two(x, f"texts[{index}]") for index, x in enumerate(inputs)]
        if set(map(len, inputs)) not in ({1}, {2}):
            raise InputError("tokenize takes one or more texts, or one or more pairs of texts.")
        if (
            length is not None
            and not -template.room(0, len(inputs[0])) < length <= config.max_length
        ):
            raise InputError(
                f"length={length} must hold some text, and be at most {config.max_length}."
            )
        limit = length or config.model_max_length or config.max_length
        whole = [[x.ids for x in self._saved.tokenizer.encode(pair)] for pair in inputs]
        if cut := sum(template.length(ids) > limit for ids in whole):
            log.warning("%d text(s) were cut to %d tokens.", cut, limit)
        sequences = [template.lay_out(template.truncate(ids, limit)) for ids in whole]
        length = length or max(map(len, sequences))
        return stack_rows([template.pad(sequence, length) for sequence in sequences])

    def with_params(self, params: Params) -> "Model":
        """Returns the same model with other weights, which have no history."""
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
        return Model(saved, self._backend.precision, self._backend.batch_size)

    def save(
        self, folder: str | os.PathLike[str], *, format: str = "orbax", int8: bool = False
    ) -> None:
        """Writes a folder that stands alone: our own (`orbax`), or for `huggingface` or `onnx`."""
        require(not int8 or format == "onnx", f"{flag('int8')} goes with {flag('format', 'onnx')}.")
        if format == "huggingface":
            from clozejax.store.huggingface.export import write_huggingface

            write_huggingface(as_path(folder), self._saved.for_export)
        elif format == "onnx":
            try:
                from clozejax.store.onnx.export import write_onnx
            except ModuleNotFoundError as error:
                raise InputError(f"ONNX needs {error.name}: pip install '.[onnx]'") from None
            write_onnx(as_path(folder), self._saved.for_export, int8)
        elif format == "orbax":
            write_model(as_path(folder), self._saved)
        else:
            raise InputError(f"The format must be orbax, huggingface or onnx, not {format!r}.")


def saved_model_of(model: Model) -> SavedModel:
    """Returns what a run needs in order to start from a loaded model."""
    return model._saved


def _one_text_or_two(texts: Any, where: str) -> list[str]:
    if isinstance(texts, Mapping):
        texts = texts.get("text")
    is_several = isinstance(texts, Iterable) and not isinstance(texts, str)
    return [checked_text(text, where) for text in (texts if is_several else [texts])]
