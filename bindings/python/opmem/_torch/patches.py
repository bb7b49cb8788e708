"""Changes to torch that last from the first profile that needs them to the end of the last."""

from __future__ import annotations

import abc
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from opmem._torch.private import Attribute


class SharedPatch(abc.ABC):
    """Installed while any profile has joined it."""

    def __init__(self) -> None:
        self._renew_lock()
        os.register_at_fork(after_in_child=self._renew_lock)  # The thread that held it is gone.
        self._users: set[ExitStack] = set()

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()  # A collection may close a generator that is in a profile.

    def join(self, profile: ExitStack) -> None:
        """Closing `profile` leaves again, even if an interrupt ends this call."""
        profile.callback(self._leave, profile)
        with self._lock:
            self._users.add(profile)
            self._install()

    def _leave(self, profile: ExitStack) -> None:
        with self._lock:
            self._users.discard(profile)
            if not self._users:
                self._remove()

    @abc.abstractmethod
    def _install(self) -> None:
        """Runs for each profile that joins."""

    @abc.abstractmethod
    def _remove(self) -> None:
        """May find only a part installed."""


class Replacements:
    """Attributes of torch that we have replaced."""

    def __init__(self) -> None:
        # A replacement's id to itself and its original. They stay known, since a module that is
        # imported meanwhile may copy one.
        self._made: dict[int, tuple[Any, Any]] = {}

    def replace(self, attribute: Attribute, make: Callable[[Any], Any]) -> None:
        """Sets it to `make(original)`, unless torch lacks it or it is replaced already."""
        owner, name = attribute
        original = vars(owner).get(name)
        if original is None or id(original) in self._made:
            return
        replacement = next((new for new, old in self._made.values() if old is original), None)
        if replacement is None:
            replacement = make(original)
            self._made[id(replacement)] = (replacement, original)
        setattr(owner, name, replacement)

    def restore(self, attribute: Attribute) -> None:
        """Leaves alone what the program has put there since."""
        owner, name = attribute
        if made := self._made.get(id(vars(owner).get(name))):
            setattr(owner, name, made[1])
