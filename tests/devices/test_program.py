"""The reader of compiled programs, on small ones whose costs are worked out by hand."""

import dataclasses

import pytest

from clozejax.devices.program import profile
from clozejax.devices.targets import GPUS, peak_flops

# Slow enough that no kernel is shorter than its launch.
GPU = dataclasses.replace(GPUS["v100"], sustained_flops=1e3, sustained_bytes_per_second=1e3)


def program(*entry, before=""):
    return "\n".join([before, "ENTRY %main (a: f32[]) -> f32[] {", *entry, "}"])


def test_a_product_takes_its_flops_and_a_copy_its_bytes():
    text = program(
        "  %a = bf16[64,32]{1,0} parameter(0)",
        "  %b = bf16[32,16]{1,0} parameter(1)",
        '  %c = f32[64,16]{1,0} custom-call(%a, %b), custom_call_target="__cublas$gemm", '
        'backend_config={"lhs_contracting_dimensions":["1"]}',
        "  ROOT %d = f32[64,16]{0,1} copy(%c)",
    )
    costs = profile(text, GPU, 1)
    assert costs.seconds_by_kind == {"product": 2 * 64 * 32 * 16 / 1e3, "memory": 2 * 4096 / 1e3}
    assert costs.memory_traffic == (4096 + 1024 + 4096) + 2 * 4096


@pytest.mark.parametrize(
    ("known", "trips"), [(', backend_config={"known_trip_count":{"n":"3"}}', 3), ("", 7)]
)
def test_a_loop_counts_for_each_turn_and_a_slice_for_its_own_size(known, trips):
    before = """%sliced (p: f32[100,8]) -> f32[1,8] {
  %p = f32[100,8]{1,0} parameter(0)
  ROOT %row = f32[1,8]{1,0} slice(%p), slice={[0:1], [0:8]}
}
%body (x: f32[100,8]) -> f32[100,8] {
  %x = f32[100,8]{1,0} parameter(0)
  %y = f32[1,8]{1,0} fusion(%x), kind=kLoop, calls=%sliced
  ROOT %z = f32[1,8]{1,0} all-reduce-start(%y), to_apply=%add
}"""
    loop = f"  ROOT %w = f32[100,8]{{1,0}} while(%a), condition=%test, body=%body{known}"
    costs = profile(program("  %a = f32[100,8]{1,0} parameter(0)", loop, before=before), GPU, 7)
    assert (costs.memory_traffic, costs.collective_bytes) == (trips * 64, trips * 32)


def test_a_collective_counts_once_as_the_larger_of_its_input_and_its_output():
    text = program(
        "  %a = f16[8]{0} parameter(0)",
        "  %b = (f16[8]{0}, f16[64]{0}) all-gather-start(%a), dimensions={0}",
        "  %c = f16[64]{0} all-gather-done(%b)",
        "  ROOT %d = f16[16]{0} reduce-scatter(%c), dimensions={0}, to_apply=%add",
    )
    costs = profile(text, GPU, 1)
    assert (costs.collective_bytes, costs.seconds) == (128 + 128, 0)


@pytest.mark.parametrize(
    ("kind", "dtype", "teraflops"),
    [
        ("Tesla V100-SXM2-16GB", "float16", 125),
        ("Tesla V100-PCIE-32GB", "float16", 112),
        ("NVIDIA A100-SXM4-80GB", "bfloat16", 312),
        ("NVIDIA H100 80GB HBM3", "bfloat16", 989),
        ("NVIDIA H100 PCIe", "bfloat16", 756),
        ("TPU v5 lite", "bfloat16", 197),
        ("TPU v5", "bfloat16", 459),
        ("NVIDIA H100 80GB HBM3", "float32", None),
        ("NVIDIA L40S", "bfloat16", None),
        ("NVIDIA RTX A1000", "bfloat16", None),
        ("cpu", "bfloat16", None),
    ],
)
def test_a_peak_is_known_only_for_a_listed_device_in_16_bits(kind, dtype, teraflops):
    assert peak_flops(kind, dtype) == (teraflops and teraflops * 1e12)
