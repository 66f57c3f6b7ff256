"""What stands behind a `Model`: the weights on their devices, and a worker for each job."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from clozejax.devices.execution import inference_kernel
from clozejax.devices.precision import compute_dtype
from clozejax.devices.replicas import replica_mesh, replicate
from clozejax.disk.cache import fingerprint
from clozejax.errors import InputError, config_key, flag, require
from clozejax.families import build_encoder
from clozejax.families.family import Encoder
from clozejax.io.record import Record, check_text
from clozejax.layers.architecture import Execution
from clozejax.model.embedding import Embedder
from clozejax.model.predicting import Predictor
from clozejax.model.runner import Runner
from clozejax.model.scoring import Method, Scorer
from clozejax.objectives import Objective, build_objective
from clozejax.retrieval.blocks import Indexer
from clozejax.retrieval.passages import Cutter
from clozejax.retrieval.search import Reranker, Searcher
from clozejax.store.saved import SavedModel, weights_checksum
from clozejax.tasks import TASKS
from clozejax.tasks.embed.task import Embed
from clozejax.tasks.rank.reader import RankExample
from clozejax.tasks.settings import TaskSettings
from clozejax.text.pooling_config import PoolingConfig


@dataclasses.dataclass(frozen=True)
class Backend:
    saved: SavedModel
    precision: str
    batch_size: int

    @functools.cached_property
    def encoder(self) -> Encoder:
        """The encoder, with the fused attention kernel if the devices and the precision allow."""
        config, dtype = self.saved.config, compute_dtype(self.precision)
        kernel = inference_kernel(dtype, config.architecture, config.max_length)
        return build_encoder(config.architecture, Execution(dtype, kernel=kernel))

    @functools.cached_property
    def runner(self) -> Runner:
        """It copies the weights to all local devices, when the model first computes."""
        saved, mesh = self.saved, replica_mesh()
        params, fused = replicate(mesh, saved.params), self.encoder.execution.kernel is not None
        return Runner(saved.template, saved.config.max_length, self.batch_size, params, mesh, fused)

    @property
    def objective(self) -> Objective:
        if self.saved.config.objective is None:
            raise InputError(
                "This model has no trained head that predicts words, so it cannot score or fill "
                "text. Use the pretrained model that it came from, or train one onto it with the "
                f"config `adapt` and {config_key('init_from')}=MODEL."
            )
        return build_objective(
            self.encoder, self.saved.template, self.saved.config.objective_settings
        )

    def scorer(self, within_word: bool | None = None, passes: int | None = None) -> Scorer:
        method = Method(within_word, passes)
        return Scorer(self.runner, self.objective, self.saved.tokenizer, method)

    @property
    def predictor(self) -> Predictor:
        config = self.saved.config
        if config.task is None:
            raise InputError(
                "This model has no trained head for a task, so it cannot predict. Fine-tune it "
                f"first, with the config `finetune:TASK` and {config_key('init_from')}=MODEL."
            )
        kind = TASKS[config.task.name]
        task = kind(self.encoder, self.saved.template, config.task, pooling=config.pooling)
        return Predictor(task, self.saved.tokenizer, self.runner)

    def reranker(self) -> Reranker:
        task = self.saved.config.task
        require(
            task and TASKS[task.name].takes_one_output and task.columns.texts != 1,
            f"{flag('rerank')} takes a cross-encoder that gives a query and a document one score, "
            "such as hf:cross-encoder/ms-marco-MiniLM-L6-v2 or a run of finetune:rank.",
        )
        predict = self.predictor.changed(task="rank").predict
        return lambda pairs: (
            x["score"] for x in predict([RankExample(Record({}), x) for x in pairs])
        )

    def pooling(
        self, query_prompt: str | None = None, document_prompt: str | None = None
    ) -> PoolingConfig:
        """Returns the model's pooling, with any prompts that the user gives in place of its own."""
        pooling = self.saved.config.pooling or PoolingConfig(self.saved.config.max_length)
        prompts = {"query": query_prompt, "document": document_prompt}
        return pooling.with_prompts({role: x for role, x in prompts.items() if x is not None})

    def embedding_predictor(self, pooling: PoolingConfig) -> Predictor:
        """Returns a predictor for the task `embed`, on which any model can be measured."""
        config, settings = self.saved.config, self.saved.config.task
        if not settings or TASKS[settings.name] is not Embed:
            settings = TaskSettings(
                "embed", min(pooling.max_length, config.max_length), head="none"
            )
        task = Embed(self.encoder, self.saved.template, settings, pooling=pooling)
        return Predictor(task, self.saved.tokenizer, self.runner)

    def embed(
        self,
        texts: Sequence[str],
        prompt: str | None,
        role: str | None,
        layer: int | None = None,
        pool: str | None = None,
    ) -> np.ndarray:
        """Embeds texts after a prompt. A `query` or a `document` may have a length of its own."""
        embedder = Embedder(self.runner, self.encoder, self.saved.tokenizer)
        check_text(prompt or "", "The prompt")
        if (pooling := self.saved.config.pooling) and layer is None and pool is None:
            prompt = pooling.prompt if prompt is None else prompt
            return embedder.as_published(texts, prompt, pooling.for_role(role))
        layer = -1 if layer is None else layer
        return embedder.in_windows(texts, prompt or "", layer, pool or "mean")

    @functools.cached_property
    def _fingerprint(self) -> str:
        saved, dtype = self.saved, str(self.encoder.execution.dtype)
        weights = weights_checksum(flatten_dict(jax.device_get(saved.params), sep="/"))
        return fingerprint(saved.config.to_json(), saved.tokenizer.definition, weights, dtype)

    def searcher(self, pooling: PoolingConfig, cache: Path) -> Searcher:
        pooling.check()
        saved = self.saved
        length = min(pooling.for_role("document").max_length, saved.config.max_length)

        def embedder(role: str) -> Callable[[list[str]], np.ndarray]:
            return lambda texts: self.embed(texts, pooling.prompt_for(role), role)

        cutter = Cutter(saved.tokenizer, pooling, saved.template.room(length))
        identity = self._fingerprint, pooling.prompt_for("document")
        indexer = Indexer(cutter.passages, embedder("document"), identity, cache)
        return Searcher(indexer, embedder("query"), pooling.similarity_fn_name or "cosine")
