"""The NumPy adapter's Python side."""

from collections.abc import Callable

from opmem import _core


def prepare() -> None:
    _core.attach_numpy()


def attach(options: _core.Options) -> Callable[[], None]:
    def check_handler() -> None:
        if options.profile_memory and not _core.numpy_uses_default_handler():
            _core.warn(
                "foreign_allocator",
                "NumPy is using a custom data-memory handler: its arrays are left out",
            )

    check_handler()
    return check_handler
