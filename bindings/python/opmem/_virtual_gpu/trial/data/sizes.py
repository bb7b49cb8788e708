"""The sizes of one sample, whatever it is made of."""

from __future__ import annotations

import collections
import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any

# In place of an axis.
NAME, _FILE, _TEXT, _LIST = "name", "file", "text", "list"
_LONGEST_NAME = 255
_FILE_NAME = re.compile(r"[^\n]{1,255}\.[a-zA-Z][a-zA-Z0-9]{1,4}")

Field = tuple[object, ...]  # The way to a part of a sample, and then one of that part's axes.
Sizes = dict[Field, int]


def is_count(name: object) -> bool:
    """Whether a sample's number may be one that a collator expands, such as `n_images`."""
    return bool(re.search(r"(^|_)(n|num|count|len|length|size|width|height)(_|$)", str(name)))


def is_name(text: str | bytes) -> bool:
    """Such as a file's path, an id or a label, whose length seldom reaches the card."""
    if not isinstance(text, str):
        return False
    return (len(text) <= _LONGEST_NAME and " " not in text) or is_file_name(text)


def is_file_name(text: str) -> bool:
    return bool(_FILE_NAME.fullmatch(text)) and (" " not in text or "/" in text)


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float))


def _add_sizes(value: Any, field: Field, sizes: Sizes) -> None:
    if _is_number(value) or len(field) > 6:
        return
    is_sequence = isinstance(value, (list, tuple))
    is_flat = is_sequence and all(map(_is_number, value[:2] + value[-1:]))
    if is_flat or isinstance(value, (str, bytes)):
        sizes[(*field, _LIST if is_flat else NAME if is_name(value) else _TEXT)] += len(value)
        if isinstance(value, str) and is_file_name(value):
            sizes[(*field, _FILE)] = 1
    elif is_sequence:
        # A tuple's items are fields. A list's, such as a chat's messages, add up.
        for place, item in enumerate(value):
            _add_sizes(item, (*field, place if isinstance(value, tuple) else "*"), sizes)
    elif isinstance(shape := getattr(value, "shape", getattr(value, "size", None)), tuple):
        for axis, length in enumerate(shape):
            sizes[(*field, axis)] += length
    else:
        members = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for name, member in members.items():
            if type(member) is int and is_count(name):
                sizes[(*field, name)] += member
            _add_sizes(member, (*field, name), sizes)


def sizes_of(sample: Any) -> Sizes:
    sizes: Sizes = collections.defaultdict(int)
    _add_sizes(sample, (), sizes)
    return sizes


def differ(first: Sizes, second: Sizes) -> bool:
    """In more than names."""
    differences = first.items() ^ second.items() if first != second else ()
    return any(field[-1] not in (NAME, _FILE) for field, _ in differences)


def loaded_sizes(collate: Callable[[list[Any]], Any] | None, sample: Any) -> Sizes:
    """The collator loads a sample that is only an id, or names a file and has no array."""
    sizes = sizes_of(sample)
    kinds = {field[-1] for field in sizes}
    has_array = any(isinstance(kind, int) for kind in kinds)
    if collate is not None and not has_array and (_FILE in kinds or kinds <= {NAME}):
        with contextlib.suppress(Exception):  # It may need more than one sample.
            return sizes_of(collate([sample]))
    return sizes
