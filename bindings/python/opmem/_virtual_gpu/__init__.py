"""Python's side of `opmem run --virtual-gpu`, whose stand-in for CUDA is already loaded."""

import os

from opmem import _core

_MACHINE = os.environ.get("OPMEM_VIRTUAL_GPU")


def start() -> None:
    """Called as each Python process of a run starts."""
    if _MACHINE is not None:
        from opmem._virtual_gpu import start_up

        start_up.watch()
        os.register_at_fork(after_in_child=tell_profiles)


def tell_profiles() -> None:
    """Tells the running profiles, one of which is new, that the card is virtual."""
    if _MACHINE is not None:
        from opmem._virtual_gpu import guesses

        _core.note("virtual_gpu", _MACHINE)
        guesses.warn_anew()
