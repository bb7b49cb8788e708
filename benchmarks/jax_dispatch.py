"""A tiny jitted function's calls inside a profile and after it, over those before any profile."""

import jax
import opmem
from ratios import finish, seconds, show

CALLS = 2_000
add_one, x = jax.jit(lambda x: x + 1), jax.numpy.ones(3)


def call():
    for _ in range(CALLS):
        add_one(x)


if __name__ == "__main__":
    call()
    before = sorted(seconds(call) for _ in range(15))[7]
    rounds = [(seconds(call, opmem.profile), seconds(call)) for _ in range(15)]
    print(f"a call of a tiny function, over one before any profile ({before / CALLS * 1e6:.1f} us)")
    show("inside a profile", [inside / before for inside, _ in rounds])
    show("after a profile", [after / before for _, after in rounds])
    finish()
