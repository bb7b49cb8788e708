"""Python's side of `opmem run --virtual-gpu`, whose stand-in for CUDA is already loaded."""

import os

_MACHINE = os.environ.get("OPMEM_VIRTUAL_GPU")


def start() -> None:
    """Called as each Python process of a run starts."""
    if _MACHINE is not None:
        from opmem._virtual_gpu import start_up

        start_up.watch()
        os.register_at_fork(after_in_child=tell_profiles)


def tell_profiles() -> None:
    """Tells the running profiles, one of which is new, of the guesses so far."""
    if _MACHINE is not None:
        from opmem._virtual_gpu import guesses

        guesses.warn_anew()
