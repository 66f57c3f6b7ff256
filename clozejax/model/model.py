"""The loaded model."""

import contextlib
import dataclasses
import functools
import logging
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from clozejax.devices.execution import inference_kernel
from clozejax.devices.precision import compute_dtype
from clozejax.devices.replicas import replica_mesh, replicate
from clozejax.disk.cache import cache_root, fingerprint
from clozejax.disk.paths import as_path
from clozejax.errors import InputError, require
from clozejax.families import build_encoder
from clozejax.families.family import Encoder
from clozejax.io.files import Source, check_text, find_files, source_of
from clozejax.io.memory import InMemory, in_memory
from clozejax.io.shares import Share
from clozejax.io.streams import check_length, texts_of
from clozejax.layers.architecture import Execution, Params
from clozejax.layers.pooling import unit
from clozejax.model import evaluation
from clozejax.model.embedding import embed_as_published, embed_texts
from clozejax.model.filling import Blank, fill_blanks
from clozejax.model.nbest import read_nbest
from clozejax.model.proofreading import Finding, proofread
from clozejax.model.rescoring import Rescoring, rescore_lists
from clozejax.model.runner import Runner
from clozejax.model.scoring import Method, Score, Scorer
from clozejax.model.texts import Text, TextReading, read_prose, syntax_of
from clozejax.objectives import OBJECTIVES, Objective, ObjectiveSettings, build_objective
from clozejax.retrieval.collection import is_judged
from clozejax.retrieval.entries import EntryReading
from clozejax.store.saved import SavedModel, weights_checksum, write_model
from clozejax.tasks.settings import TaskSettings
from clozejax.tasks.splits import files_of_split
from clozejax.text.pooling_config import PoolingConfig
from clozejax.text.prose import Syntax
from clozejax.text.template import Row, stack_rows

if TYPE_CHECKING:
    from clozejax.model.predicting import Predictor
    from clozejax.model.searching import Searcher

log = logging.getLogger(__name__)

# The options of `evaluate` that only tasks and collections have a use for.
_OF_TASKS = (
    *("pair_column", "label_column", "depth", "query_ids", "max_length", "null_threshold", "task"),
)


def _texts(texts: str | Iterable[str]) -> list[str]:
    if isinstance(texts, Mapping):
        return texts_of(texts)
    listed = [texts] if isinstance(texts, str) else list(texts)
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise InputError(f"Text {index} is not a string: {text!r:.40}")
        check_text(check_length(text, f"Text {index}"), f"Text {index}")
    return listed


class Model:
    """An encoder with its tokenizer and its head. Get one from `clozejax.load` or `train`.

    Texts and records may be strings, dicts, a dict of columns, a DataFrame, a `datasets.Dataset`,
    or the `Path` of a file. Keyword arguments are the flags of the command of the same name.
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
        description = saved.config
        self.params: Params = jax.device_put(saved.params)
        self.module = build_encoder(description.architecture, Execution(compute_dtype(precision)))
        self.history = [dict(line) for line in history]
        """The lines of its run's `metrics.jsonl`."""
        self._saved = dataclasses.replace(saved, params=self.params)
        self._precision, self._batch_size = precision, batch_size

    def __repr__(self) -> str:
        description, labels = self._saved.config, self.labels
        count = sum(x.size for x in jax.tree.leaves(self.params))
        facts = [description.architecture.encoder, f"{count:,} parameters"]
        if description.objective:
            facts.append(f"objective={description.objective}")
            if OBJECTIVES[description.objective].one_pass:
                facts.append("one pass")
        if description.task:
            facts.append(f"task={description.task.name}")
        if labels:
            facts.append(f"labels={labels}" if len(labels) <= 6 else f"{len(labels):,} labels")
        return f"<clozejax model: {', '.join(facts)}, max_length={description.max_length}>"

    @property
    def labels(self) -> list[Any]:
        """A task's labels, in the head's order. A model without any has an empty list."""
        task = self._saved.config.task
        return list(task.labels) if task else []

    @functools.cached_property
    def _encoder(self) -> Encoder:
        """Gives `module` with the fused attention kernel, if the devices and precision allow."""
        description, execution = self._saved.config, self.module.execution
        kernel = inference_kernel(execution.dtype, description.architecture, description.max_length)
        execution = dataclasses.replace(execution, kernel=kernel)
        return build_encoder(description.architecture, execution)

    @functools.cached_property
    def _runner(self) -> Runner:
        """Copies the weights to all local devices, when the model first computes."""
        saved, mesh = self._saved, replica_mesh()
        params, fused = replicate(mesh, self.params), self._encoder.execution.kernel is not None
        max_length = saved.config.max_length
        return Runner(saved.template, max_length, self._batch_size, params, mesh, fused)

    @property
    def _objective(self) -> Objective:
        name = self._saved.config.objective
        if name is None:
            raise InputError(
                "This model has no trained head that predicts words, so it cannot score or fill "
                "text. Use the pretrained model that it came from, or train one onto it with "
                "`--config adapt --config.init_from=MODEL`."
            )
        return build_objective(self._encoder, self._saved.template, ObjectiveSettings(name))

    @property
    def _predictor(self) -> "Predictor":
        settings = self._saved.config.task
        if settings is None:
            raise InputError(
                "This model has no trained head for a task, so it cannot predict. Fine-tune it "
                "first: `--config finetune:TASK --config.init_from=MODEL`."
            )
        return self._predictor_of(settings, self._saved.config.pooling)

    def _predictor_of(self, settings: TaskSettings, pooling: PoolingConfig | None) -> "Predictor":
        from clozejax.model.predicting import Predictor
        from clozejax.tasks import TASKS

        task = TASKS[settings.name](self._encoder, self._saved.template, settings, pooling=pooling)
        return Predictor(task, self._saved.tokenizer, self._runner)

    def _pooling(self, query_prompt: str | None, document_prompt: str | None) -> PoolingConfig:
        description = self._saved.config
        pooling = description.pooling or PoolingConfig(description.max_length)
        given = {"query": query_prompt, "document": document_prompt}
        return pooling.with_prompts({name: x for name, x in given.items() if x is not None})

    def _embedder(self, pooling: PoolingConfig) -> "Predictor":
        """Any model can be measured as one for the task `embed` is."""
        description = self._saved.config
        settings = TaskSettings(
            "embed", min(pooling.max_length, description.max_length), head="none"
        )
        own = description.task
        return self._predictor_of(own if own and own.name == "embed" else settings, pooling)

    @functools.cached_property
    def _identity(self) -> str:
        weights = weights_checksum(flatten_dict(jax.device_get(self.params), sep="/"))
        described, dtype = self._saved.config.to_json(), str(self.module.execution.dtype)
        return fingerprint(described, self._saved.tokenizer.definition, weights, dtype)

    def _searcher(self, pooling: PoolingConfig, cache: Path) -> "Searcher":
        from clozejax.model.searching import Searcher

        pooling.check()
        prompts = pooling.prompt_for("query"), pooling.prompt_for("document")
        similarity = pooling.similarity_fn_name or "cosine"
        return Searcher(self._embed, self._identity, similarity, *prompts, cache)

    def _reranker(self, model: "str | os.PathLike[str] | Model") -> "Predictor":
        from clozejax.store.locate import open_model

        if not isinstance(model, Model):
            model = Model(open_model(model), self._precision, self._batch_size)
        task = model._saved.config.task
        require(
            task and task.name in ("rank", "regress") and task.columns.texts != 1,
            "--rerank takes a cross-encoder that gives a query and a document one score, such as "
            "hf:cross-encoder/ms-marco-MiniLM-L6-v2 or a run of finetune:rank.",
        )
        return model._predictor.configured(task="rank")

    def _scorer(self, within_word: bool = False, passes: int | None = None) -> Scorer:
        method = Method(within_word, passes)
        return Scorer(self._runner, self._objective, self._saved.tokenizer, method)

    def predict(
        self,
        records: Any,
        *,
        labels: str | Iterable[str] | None = None,
        template: str | None = None,
        num_processes: int | None = None,
        process_id: int | None = None,
        **options: Any,
    ) -> list[dict[str, Any]]:
        """For each record of the model's task, or plain text, the fields that `predict` prints.

        With `labels`, a model that was fine-tuned on entailment chooses among those.
        """
        from clozejax.model.zero_shot import predictor_for

        predictor = predictor_for(self, labels, template, **options)
        reader, reading = predictor.task.format, predictor.reading(labelled=False)
        if isinstance(records, os.PathLike):
            items = list(reader.items(find_files(os.fspath(records)), reading))
        else:
            items = reader.items_in(records, reading)
        share = Share.from_flags(num_processes, process_id)
        return predictor.predict(share.of_list(items, lambda item: sum(map(len, item.texts))))

    def evaluate(
        self,
        records: Any,
        *more: Any,
        pairs: bool = False,
        good_column: str | None = None,
        bad_column: str | None = None,
        pair_scores: bool = False,
        paragraphs: bool = False,
        context_column: str | None = None,
        within_word: bool = False,
        passes: int | None = None,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """A task's or a search's metrics, the loss on text, or the accuracy on minimal pairs.

        Here a string is a path. With `pair_scores`, the result lists each pair under that name.
        """
        titles = ["records", *(f"records {at}" for at in range(2, len(more) + 2))]
        sources = list(map(source_of, [records, *more], titles))
        paths = [path for source in sources for path in find_files(source)]
        pairs = pairs or pair_scores or bool(good_column or bad_column)
        if pairs and paragraphs:
            raise InputError("Give --pairs or --paragraphs, not both.")
        if not (pairs or paragraphs or context_column) and (
            result := self._task_metrics(sources, paths, (query_prompt, document_prompt), options)
        ):
            return result
        scorer = self._scorer(within_word, passes)
        options = {name: value for name, value in options.items() if name not in _OF_TASKS}
        reading = TextReading(context_column=context_column, paragraphs=paragraphs, **options)
        how = reading.encoding, reading.input_format
        if not pairs and (reading.text_column or not evaluation.holds_pairs(paths[0], *how)):
            each = [path if isinstance(path, InMemory) else str(path) for path in paths]
            streams = {str(source): reading.stream(source).checked() for source in each}
            return evaluation.text_loss(scorer, streams)
        columns = evaluation.PairColumns(good_column, bad_column, context_column)
        read = [pair for path in paths for pair in columns.read(path, *how)]
        scores = list(evaluation.score_pairs(scorer, read))
        result = evaluation.pair_accuracy(read, scores)
        return result | {"pair_scores": scores} if pair_scores else result

    def _task_metrics(
        self,
        sources: list[Source],
        paths: list[Path],
        prompts: tuple[str | None, str | None],
        options: dict[str, Any],
    ) -> dict[str, Any] | None:
        """None, if the files are only text to score."""
        own, pooling = self._saved.config, self._pooling(*prompts)
        is_sentence_model = own.sentence_pooling and not own.objective
        name = options.get("task") or (own.task.name if own.task else is_sentence_model and "embed")
        if own.task and name != "embed":
            predictor = self._predictor.configured(**options)
        else:
            options = options | {"task": None}
            predictor = self._embedder(pooling).configured(**options)
            if is_judged(paths, predictor.asked):
                searcher = self._searcher(pooling, cache_root())
                return searcher.evaluate(paths, predictor.reading(True))
            if name != "embed":
                return None
        form, reading = predictor.task.format, predictor.reading(True)
        paths = [path for source in sources for path in files_of_split(source, form, reading)]
        return predictor.evaluate(form.read(paths, reading))

    def score(
        self,
        texts: Any,
        *,
        within_word: bool = False,
        passes: int | None = None,
        split_punctuation: bool = False,
        num_processes: int | None = None,
        process_id: int | None = None,
        **reading: Any,
    ) -> list[Score]:
        """The log-probability of each token given the others, for texts of any length.

        With `passes=K`, a masked model hides every K-th token at once, and so takes K passes.
        `reading` is any of `text_column`, `context_column`, `paragraphs`, `encoding` and
        `input_format`.
        """
        scorer, given = self._scorer(within_word, passes), TextReading(**reading).listed(texts)
        given = Share.from_flags(num_processes, process_id).of_list(given, Text.characters)
        scores = scorer.score([one.text for one in given], [one.context for one in given])
        return [dataclasses.replace(x, split_punctuation=split_punctuation) for x in scores]

    def fill(
        self, text: str, *, top: int = 5, candidates: Sequence[str] | None = None
    ) -> list[Blank]:
        """For each `[MASK]`, its `top` pieces, or the `candidates` in order of probability."""
        tokenizer, words = self._saved.tokenizer, _texts([] if candidates is None else candidates)
        return fill_blanks(self._runner, self._objective, tokenizer, _texts([text])[0], top, words)

    def proof(
        self,
        text: str | os.PathLike[str],
        *,
        threshold: float | None = None,
        passes: int | None = None,
        encoding: str = "utf-8",
    ) -> list[Finding]:
        """The words of one text, or of the file at a `Path`, that are probably mistakes."""
        syntax = Syntax.PASTED
        if isinstance(text, os.PathLike):
            syntax, text = syntax_of(as_path(text)), read_prose(as_path(text), encoding)
        words = proofread(self._scorer(passes=passes), _texts([text])[0], threshold, syntax)
        return [finding for _, finding in words if finding]

    def rescore(
        self,
        nbest: Any,
        *,
        tune: Any = None,
        references: str | os.PathLike[str] | None = None,
        tune_references: str | os.PathLike[str] | None = None,
        weight: float | None = None,
        length_bonus: float | None = None,
        normalise: str = "auto",
        costs: bool | None = None,
        passes: int | None = None,
        encoding: str = "utf-8",
    ) -> Rescoring:
        """The `best` hypothesis of each n-best list, and a `summary`. A string is a path."""
        lists, dev = read_nbest(source_of(nbest, "nbest"), references, encoding, costs), None
        if tune is not None:
            dev = read_nbest(source := source_of(tune, "tune"), tune_references, encoding, costs)
            if dev[0].reference is None:
                raise InputError(f"{source} has no references. Add --tune-references FILE.")
        score = self._scorer(passes=passes).score
        return rescore_lists(score, lists, dev, weight, length_bonus, normalise)

    def embed(
        self,
        texts: Any,
        *,
        layer: int | None = None,
        pool: str | None = None,
        normalize: bool = False,
        prompt: str | None = None,
        prompt_name: str | None = None,
        num_processes: int | None = None,
        process_id: int | None = None,
        **reading: Any,
    ) -> np.ndarray:
        """float32 [texts, width]. Layer 0 is the embeddings; `pool` is mean, max or cls.

        `prompt` goes before each text. So does the model's own of that `prompt_name`.
        """
        texts = [one.text for one in TextReading(**reading).listed(texts)]
        texts = Share.from_flags(num_processes, process_id).of_list(texts, len)
        if prompt_name is not None:
            require(prompt is None, "Give --prompt or --prompt-name, not both.")
            prompt = self._pooling(None, None).prompt_for(prompt_name)
        vectors = self._embed(texts, prompt, prompt_name, layer, pool)
        return unit(vectors) if normalize else vectors

    def _embed(
        self,
        texts: Sequence[str],
        prompt: str | None,
        role: str | None,
        layer: int | None = None,
        pool: str | None = None,
    ) -> np.ndarray:
        """Embeds texts after a prompt. A `query` or a `document` may have a length of its own."""
        tokenizer, pooling = self._saved.tokenizer, self._saved.config.pooling
        check_text(prompt or "", "The prompt")
        if pooling and layer is None and pool is None:
            prompt = pooling.prompt if prompt is None else prompt
            return embed_as_published(
                self._runner, self._encoder, tokenizer, texts, pooling.for_role(role), prompt
            )
        encoded = tokenizer.encode([(prompt or "") + x if x.strip() else "" for x in texts])
        layer = -1 if layer is None else layer
        return embed_texts(self._runner, self._encoder, encoded, layer, pool or "mean")

    def search(
        self, documents: Any, queries: Any, top: int = 10, **options: Any
    ) -> list[dict[str, Any]]:
        """For each query, its `query_id`, the `query` and its `hits`, the best first.

        As `documents` a string is a path, and as `queries` it is one query. `options` are the
        command's flags, such as `rerank`, which may be a loaded model, and `cache=False`.
        """
        is_path = isinstance(queries, os.PathLike)
        asked = os.fspath(queries) if is_path else in_memory(queries, "queries")
        if isinstance(asked, InMemory) and not asked.lines:
            return []
        return list(self._search(source_of(documents, "documents"), asked, top, **options))

    def _search(
        self,
        documents: Source,
        queries: Source,
        top: int,
        *,
        rerank: "str | os.PathLike[str] | Model | None" = None,
        depth: int = 100,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
        cache: bool = True,
        **reading: Any,
    ) -> Iterator[dict[str, Any]]:
        counts = (isinstance(x, int | np.integer) and x > 0 for x in (top, depth))
        require(all(counts), f"top and depth are whole numbers above 0, not {top} and {depth}.")
        read, reranker = EntryReading(**reading).stream, self._reranker(rerank) if rerank else None
        streams = read(documents, "documents"), read(queries, "queries")
        with contextlib.nullcontext(cache_root()) if cache else tempfile.TemporaryDirectory() as at:
            searcher = self._searcher(self._pooling(query_prompt, document_prompt), Path(at))
            yield from searcher.search(*streams, top, reranker, depth)

    def tokenize(self, texts: Iterable[str | Sequence[str]], *, length: int | None = None) -> Row:
        """A batch for `module`: a row for each text or pair, as long as `length` or the longest."""
        template, limit = self._saved.template, self._saved.config.max_length
        cut_to = length or self._saved.config.model_max_length or limit
        if isinstance(texts, Mapping) or hasattr(texts, "columns") or hasattr(texts, "features"):
            texts = texts_of(texts)
        items = [_texts(item) for item in ([texts] if isinstance(texts, str) else texts)]
        if {len(item) for item in items} not in ({1}, {2}):
            raise InputError("tokenize takes one or more texts, or one or more pairs of texts.")
        if length is not None and not -template.room(0, len(items[0])) < length <= limit:
            raise InputError(f"length={length} must hold some text, and be at most {limit}.")
        whole = [[text.ids for text in self._saved.tokenizer.encode(item)] for item in items]
        examples = [template.lay_out(template.truncate(ids, cut_to)) for ids in whole]
        pairs = zip(whole, examples, strict=True)
        if cut := sum(sum(map(len, ids)) > example.real.sum() for ids, example in pairs):
            log.warning("%d text(s) were cut to %d tokens.", cut, cut_to)
        length = length or max(map(len, examples))
        return stack_rows([template.pad(example, length) for example in examples])

    def with_params(self, params: Params) -> "Model":
        """The same model with other weights, which have no history."""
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
        return Model(saved, self._precision, self._batch_size)

    def save(
        self, folder: str | os.PathLike[str], *, format: str = "orbax", int8: bool = False
    ) -> None:
        """Writes a folder that stands alone: our own (`orbax`), or for `huggingface` or `onnx`."""
        if int8 and format != "onnx":
            raise InputError("--int8 goes with --format onnx.")
        if format == "huggingface":
            from clozejax.store.huggingface.export import write_huggingface

            write_huggingface(as_path(folder), self._saved.for_others)
        elif format == "onnx":
            try:
                from clozejax.store.onnx.export import write_onnx
            except ModuleNotFoundError as error:
                raise InputError(f"ONNX needs {error.name}: pip install '.[onnx]'") from None

            write_onnx(as_path(folder), self._saved.for_others, int8)
        elif format == "orbax":
            write_model(as_path(folder), self._saved)
        else:
            raise InputError(f"The format must be orbax, huggingface or onnx, not {format!r}.")
