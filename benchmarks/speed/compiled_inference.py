"""Compiles inference for GPUs that need not exist, and estimates what a batch costs on each.

    JAX_PLATFORMS=cpu python benchmarks/compiled_inference.py     # needs the cuda12 extra

The model has the shape of BERT base, and each of 8 devices takes 32 full rows in bfloat16.
"""

import argparse
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding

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

DEVICES, ROWS_PER_DEVICE, VOCABULARY = 8, 32, 30522
BERT_BASE = {"width": 768, "layers": 12, "heads": 12, "ffn_width": 3072, "max_positions": 512}


def objective_of(name: str, kernel: Kernel | None) -> Objective:
    shape = architecture_of(
        "bert", vocab_size=VOCABULARY, positions="learned", pre_norm=False, **BERT_BASE
    ).for_objective(name, False)
    template = Template(family_of(shape).template, SpecialIds(0, 1, 2, 3, 4, (0, 1, 2, 3, 4)))
    encoder = build_encoder(shape, Execution(jnp.dtype("bfloat16"), kernel=kernel))
    return build_objective(encoder, template, ObjectiveSettings(name))


def compiled(
    mesh: Mesh, objective: Objective, program: Program, length: int
) -> jax.stages.Compiled:
    template = objective.template
    request = Request(0, template.lay_out([np.full(template.room(length), 5)]))
    runner = Runner(template, length, ROWS_PER_DEVICE, {}, mesh)
    ((_, batch),) = runner._batches([request] * ROWS_PER_DEVICE * mesh.size)

    def abstract(tree: object, spec: jax.sharding.PartitionSpec) -> object:
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree
        )

    params = abstract(jax.eval_shape(objective.init, jax.random.key(0)), WHOLE)
    return sharded_call.lower(mesh, program, params, abstract(batch, ROWS)).compile()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["a100", "h100"], default="h100")
    parser.add_argument("--lengths", type=int, nargs="+", default=[128, 512])
    arguments = parser.parse_args()
    mesh = replica_mesh(virtual_devices(arguments.device, DEVICES))
    cpu_logits, gpu_logits = scoring._CPU_LOGITS, scoring._ACCELERATOR_LOGITS
    cases = [("embed", None, 0), ("embed", Kernel("gpu"), 0)]
    cases += [("score", None, cpu_logits), ("score", None, gpu_logits)]
    cases += [("score", Kernel("gpu"), gpu_logits)]
    print("| work | length | attention | loop turns | estimated ms | GiB | collectives, bytes |")
    for length in arguments.lengths:
        for work, kernel, logits in cases:
            objective, turns = objective_of("streams", kernel), 0
            program = Program(embedding._pooled, (objective.encoder, -1, "mean"))
            if work == "score":
                static = objective, scoring.Method(passes=1), 0, logits
                program = Program(scoring._marked_logprobs, static)
                turns = math.ceil(ROWS_PER_DEVICE * length / (logits // VOCABULARY))
            built = compiled(mesh, objective, program, length)
            costs = profile(built.as_text(), GPUS[arguments.device], turns)
            memory = built.memory_analysis()
            gib = (memory.argument_size_in_bytes + memory.temp_size_in_bytes) / 2**30
            attention = "cudnn" if "attention" in costs.seconds_by_kind else "plain"
            print(
                f"| {work} | {length} | {attention} | {turns} | {costs.seconds * 1e3:.1f} | "
                f"{gib:.1f} | {costs.collective_bytes} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
