"""Programs with very many call paths."""

import numpy as np
import opmem
from support import here


def test_ten_thousand_distinct_stacks_of_40_frames_keep_their_lines():
    def descend(path, depth):
        if depth == 40:
            return np.ones(64, np.uint8)
        if path >> depth & 1:
            return descend(path, depth + 1)
        return descend(path, depth + 1)

    line = here(-5)
    with opmem.profile(with_stack=True) as prof:
        kept = [descend(path, 0) for path in range(10_000)]
    assert (prof.live().by("line"), prof.warnings) == ({line: 64 * len(kept)}, [])
