"""Profiles a NumPy computation: pairwise distances, the wasteful way and the frugal way."""

import numpy as np
import opmem

points = np.random.default_rng(0).random((1000, 16))

with opmem.profile(with_stack=True) as prof:
    with opmem.record_function("broadcast"):
        wasteful = ((points[:, None] - points[None]) ** 2).sum(axis=-1)
    with opmem.record_function("gram matrix"):
        norms = (points**2).sum(axis=-1)
        frugal = norms[:, None] + norms[None] - 2 * points @ points.T

assert np.allclose(wasteful, frugal)
print(prof.key_averages().table(sort_by="cpu_memory_peak"))
print(prof.peak())
