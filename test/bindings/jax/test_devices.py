"""Arrays count on their accelerator. The CPU does the work here, under another platform's name."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import opmem
import pytest
from opmem._jax import executions, private
from support import M


@pytest.mark.parametrize(
    ("platform", "version", "name"),
    [
        ("gpu", "PJRT C API\ncuda 13000", "cuda:3"),
        ("gpu", "PJRT C API\nrocm 70000", "rocm:3"),
        ("tpu", "PJRT C API\nTFRT TPU v5", "tpu:1"),
        ("METAL", "", "metal:1"),
        ("A-Very-Long-Platform", "", "a_very_long_pla:1"),
    ],
)
def test_arrays_and_plans_count_on_their_device(platform, version, name, monkeypatch):
    client = SimpleNamespace(platform_version=version, local_devices=lambda: ["another", device])
    device = SimpleNamespace(platform=platform, client=client, local_hardware_id=3, id=9)
    real = private._device_name
    monkeypatch.setattr(private, "_device_name", lambda _: real(device))

    double, x = jax.jit(lambda x: x + x), jnp.ones(M, jnp.uint8)
    with opmem.profile() as prof:
        double(x)
    assert (prof.devices(), prof.peak(name).bytes, prof.warnings) == (["cpu", name], 2 * M, [])
    assert opmem.jax.planned_peak(double, x).device == name


@pytest.mark.parametrize(("text", "size"), [("7.50GiB", 7680 * M), ("512B", 512)])
def test_a_gpu_allocators_failure_is_explained(text, size):
    failure = f"RESOURCE_EXHAUSTED: Out of memory while trying to allocate {text} with allocator"
    with opmem.profile() as prof:
        executions._explain("jit(f)", failure, "cuda:0")
    assert [(each.device, each.requested) for each in prof.out_of_memory()] == [("cuda:0", size)]
