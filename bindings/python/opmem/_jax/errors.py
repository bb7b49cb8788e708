"""Turns an exception in the JAX adapter into a warning, so that the program goes on."""

from __future__ import annotations

from opmem import _core
from opmem._signals import came_from_handler


class UnsupportedDeviceError(Exception):
    pass


class _WarnOnError:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception) or came_from_handler(error):
            return False
        if isinstance(error, UnsupportedDeviceError):
            _core.warn("unsupported_device", str(error))
        else:
            _core.warn("adapter_failed", f"some of JAX's memory is left out: {error!r}")
        return True


warn_on_error = _WarnOnError()
