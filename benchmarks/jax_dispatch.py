"""A tiny jitted function's calls inside a profile and after it, over those before any profile."""

import contextlib
import statistics

import jax
import opmem
from jax._src import pjit
from ratios import finish, over_baseline, seconds, show

CALLS = 2_000
ROUNDS = 21
add_one, x = jax.jit(lambda x: x + 1), jax.numpy.ones(3)


def call():
    for _ in range(CALLS):
        add_one(x)


def yardstick():
    """Before and after cannot take turns, so each takes turns with this."""
    return seconds(lambda: [sorted({str(n): n for n in range(20)}) for _ in range(CALLS)])


@contextlib.contextmanager
def dispatch_in_python():
    """The floor: JAX's C++ dispatch tells nobody of a call, so a profile has to close it."""
    original, pjit._get_fastpath_data = pjit._get_fastpath_data, lambda *arguments, **named: None
    jax.clear_caches()
    call()
    yield
    pjit._get_fastpath_data = original
    jax.clear_caches()
    call()


def over_yardstick(context=contextlib.nullcontext):
    [ratios] = over_baseline(yardstick, {"": lambda: seconds(call, context)}, ROUNDS).values()
    return ratios


if __name__ == "__main__":
    # First, since with no opmem too, JAX's calls may be a tenth slower after it.
    with dispatch_in_python():
        floor = over_yardstick()
    before = statistics.median(over_yardstick())
    print(f"a call, over one before any profile ({seconds(call) / CALLS * 1e6:.1f} us)")
    inside, after = over_yardstick(opmem.profile), over_yardstick()
    show("JAX's dispatch in Python, with no profile", [each / before for each in floor])
    show("inside a profile", [each / before for each in inside])
    show("after a profile", [each / before for each in after], at_most=1.2)
    # Python's speed beside C++'s differs twofold between machines, so the limit is on this.
    over_floor = [each / statistics.median(floor) for each in inside]
    show("inside a profile, over JAX's in Python", over_floor, at_most=3)
    finish()
