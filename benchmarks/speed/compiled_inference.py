"""Compiles inference for GPUs that need not exist, and estimates what a batch costs on each.

It needs the cuda12 extra. The model has the size of BERT base, and each of 8 devices takes 32 full
sequences in bfloat16.
"""

import argparse
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

from benchmarks.environment import Environment
from benchmarks.reporting import print_table
from clozejax.devices.program import profile
from clozejax.devices.replicas import ROWS, WHOLE, Program, replica_mesh, sharded_call
from clozejax.devices.targets import GPUS, virtual_devices
from clozejax.families import architecture_of, build_encoder, family_of
from clozejax.layers.architecture import Execution
from clozejax.layers.fused import Kernel
from clozejax.model import embedding, scoring
from clozejax.model.runner import Request, Runner
from clozejax.objectives import Objective, ObjectiveSettings, build_objective
from clozejax.text.template import SpecialIds, Template

TINY = "--lengths 128"
DEVICES, SEQUENCES_PER_DEVICE, VOCABULARY = 8, 32, 30522
BERT_BASE = {"width": 768, "layers": 12, "heads": 12, "ffn_width": 3072, "max_positions": 512}
# The fused kernel needs heads of a usual width.
TINY_BERT = BERT_BASE | {"width": 128, "layers": 1, "heads": 2, "ffn_width": 128}


class Case(NamedTuple):
    work: str
    kernel: Kernel | None
    logits_at_once: int = 0


CASES = [
    Case("embed", None),
    Case("embed", Kernel("gpu")),
    Case("score", None, scoring._CPU_LOGITS),
    Case("score", None, scoring._ACCELERATOR_LOGITS),
    Case("score", Kernel("gpu"), scoring._ACCELERATOR_LOGITS),
]


def objective_of(sizes: dict[str, int], kernel: Kernel | None) -> Objective:
    architecture = architecture_of(
        "bert", vocab_size=VOCABULARY, positions="learned", pre_norm=False, **sizes
    ).for_objective("streams", False)
    template = Template(
        family_of(architecture).template, SpecialIds(0, 1, 2, 3, 4, (0, 1, 2, 3, 4))
    )
    encoder = build_encoder(architecture, Execution(jnp.dtype("bfloat16"), kernel=kernel))
    return build_objective(encoder, template, ObjectiveSettings("streams"))


def compile_batch(
    mesh: Mesh, objective: Objective, program: Program, length: int
) -> jax.stages.Compiled:
    template = objective.template
    request = Request(0, template.lay_out([np.full(template.room(length), 5)]))
    runner = Runner(template, length, SEQUENCES_PER_DEVICE, {}, mesh)
    ((_, batch),) = runner._packed_batches([request] * SEQUENCES_PER_DEVICE * mesh.size)

    def abstract(tree: object, spec: jax.sharding.PartitionSpec) -> object:
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree
        )

    params = abstract(jax.eval_shape(objective.init, jax.random.key(0)), WHOLE)
    return sharded_call.lower(mesh, program, params, abstract(batch, ROWS)).compile()


def table_row(case: Case, length: int, gpu: str, env: Environment) -> list[object]:
    objective = objective_of(env.size(BERT_BASE, tiny=TINY_BERT), case.kernel)
    if case.work == "score":
        static = objective, scoring.Method(passes=1), 0, case.logits_at_once
        program = Program(scoring._marked_logprobs, static)
        turns = math.ceil(SEQUENCES_PER_DEVICE * length / (case.logits_at_once // VOCABULARY))
    else:
        program, turns = Program(embedding._pooled, (objective.encoder, -1, "mean")), 0
    compiled = compile_batch(
        replica_mesh(virtual_devices(gpu, DEVICES)), objective, program, length
    )
    costs, memory = profile(compiled.as_text(), GPUS[gpu], turns), compiled.memory_analysis()
    gib = (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / 2**30
    attention = "cudnn" if "attention" in costs.seconds_by_kind else "plain"
    figures = [f"{costs.seconds * 1e3:.1f}", f"{gib:.1f}", costs.collective_bytes]
    return [case.work, length, attention, turns, *figures]


def configure_process() -> None:
    jax.config.update("jax_platforms", "cpu")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["a100", "h100"], default="h100")
    parser.add_argument("--lengths", type=int, nargs="+", default=[128, 512])


def run(arguments: argparse.Namespace, env: Environment) -> None:
    header = ["work", "length", "attention", "loop turns"]
    header += ["estimated ms", "GiB", "collectives, bytes"]
    cases = [(case, length) for length in arguments.lengths for case in CASES]
    print_table(header, (table_row(case, length, arguments.device, env) for case, length in cases))
