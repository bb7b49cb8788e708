"""Hugging Face Datasets."""

import sys
from typing import Any

from opmem._virtual_gpu.trial.data.sizes import is_count, is_file_name


def sample_lengths(dataset: Any) -> list[list[int]] | None:
    """From Arrow's offsets, which is quick for millions of rows."""
    module = sys.modules.get("datasets.arrow_dataset")
    if module is None or not isinstance(dataset, module.Dataset):
        return None
    if dataset.format["type"] == "custom":  # A transform decides the sizes.
        return None
    from pyarrow import compute, types

    fields = []
    for name in dataset.format["columns"]:
        column = dataset.data.column(name)
        is_list = types.is_list(column.type) or types.is_large_list(column.type)
        if is_list and not types.is_nested(column.type.value_type):
            lengths = compute.list_value_length(column)
        elif types.is_string(column.type) or types.is_large_string(column.type):
            if any(is_file_name(text or "") for text in column[:1].to_pylist()):
                return None  # The collator may load it.
            lengths = compute.binary_length(column)
        elif types.is_integer(column.type) and is_count(name):
            lengths = column
        elif types.is_primitive(column.type):
            continue
        else:
            return None
        if dataset._indices is not None:  # After a shuffle, a filter or a split.
            lengths = lengths.take(dataset._indices.column(0))
        fields.append(lengths.fill_null(0).to_numpy().tolist())
    return fields
