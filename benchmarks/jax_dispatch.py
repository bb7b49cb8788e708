"""A tiny jitted function's calls inside a profile and after it, over those before any profile."""

import statistics

import jax
import opmem
from ratios import finish, over_baseline, seconds, show

CALLS = 2_000
ROUNDS = 45
add_one, x = jax.jit(lambda x: x + 1), jax.numpy.ones(3)


def call():
    for _ in range(CALLS):
        add_one(x)


def yardstick():
    """Before and after cannot take turns, so each takes turns with this."""
    return seconds(lambda: [sorted({str(n): n for n in range(20)}) for _ in range(CALLS)])


if __name__ == "__main__":
    call()
    plain = {"after a profile": lambda: seconds(call)}
    before = statistics.median(*over_baseline(yardstick, plain, ROUNDS).values())
    print(f"a call, over one before any profile ({seconds(call) / CALLS * 1e6:.1f} us)")
    candidates = {"inside a profile": lambda: seconds(call, opmem.profile), **plain}
    for name, ratios in over_baseline(yardstick, candidates, ROUNDS).items():
        show(name, [ratio / before for ratio in ratios])
    finish()
