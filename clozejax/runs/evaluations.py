"""Measures the files of `train.evaluate` at each validation, on the run's own mesh."""

import jax

from clozejax.devices import hosts
from clozejax.errors import require
from clozejax.families.family import Encoder
from clozejax.io.find import entries_of, find_sources, names_of
from clozejax.io.options import ReadOptions
from clozejax.layers.architecture import Params
from clozejax.model import minimal_pairs
from clozejax.model.evaluation import text_loss, text_streams
from clozejax.model.runner import MeshRunner
from clozejax.model.scoring import Method, Scorer
from clozejax.objectives import build_objective
from clozejax.spec.keys import RunSpec
from clozejax.store.saved import SavedModel
from clozejax.training.step import Trainer


class Evaluations:
    """Gives the figures of the command `evaluate`: the accuracy on pairs, or the loss on text."""

    def __init__(self, spec: RunSpec, model: SavedModel, encoder: Encoder) -> None:
        self._model, self._options = model, ReadOptions()
        self._objective = build_objective(encoder, model.template, model.config.objective_settings)
        entries = entries_of(spec.train.evaluate)
        self._names = names_of(entries)
        self._pairs, self._texts, every_source = {}, {}, []
        # They are read now, so that a bad file is refused before the run trains.
        for name, entry in zip(self._names, entries, strict=True):
            sources = find_sources(entry, self._options)
            every_source += sources
            if minimal_pairs.holds_pairs(sources[0], self._options):
                pairs = (minimal_pairs.read_pairs(source, self._options) for source in sources)
                self._pairs[name] = [pair for part in pairs for pair in part]
            else:
                self._texts[name] = text_streams(sources, self._options)
        if jax.process_count() > 1:
            # Hosts with other texts would build other batches, and wait for one another for ever.
            contents = [x.fingerprint() for x in every_source]
            same = all(other == contents for other in hosts.gather(contents))
            require(same, "The hosts differ in the files of train.evaluate.")

    def __call__(self, trainer: Trainer, params: Params) -> dict[str, float]:
        model, mesh = self._model, trainer.mesh
        per_device = max(trainer.batch_size // (trainer.accumulate * mesh.size), 1)
        fused = self._objective.encoder.execution.kernel is not None
        runner = MeshRunner(
            model.template, model.config.max_length, per_device, params, mesh, fused
        )
        scorer, figures = Scorer(runner, self._objective, model.tokenizer, Method()), {}
        for name in self._names:
            if pairs := self._pairs.get(name):
                scores = list(minimal_pairs.score_pairs(scorer, pairs))
                figures[name] = minimal_pairs.pair_accuracy(pairs, scores)["accuracy"]
            else:
                figures[name] = text_loss(scorer, self._texts[name])["loss"]
        return figures
