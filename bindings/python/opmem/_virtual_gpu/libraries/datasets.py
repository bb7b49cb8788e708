"""Hugging Face Datasets."""

import sys
from typing import Any


def longest_samples(dataset: Any, count: int) -> list[int] | None:
    """From Arrow's offsets, which is quick for millions of rows."""
    module = sys.modules.get("datasets.arrow_dataset")
    if module is None or not isinstance(dataset, module.Dataset):
        return None
    if dataset.format["type"] == "custom":  # A transform decides the sizes.
        return None
    import pyarrow
    from pyarrow import compute

    longest = [0]
    for name in dataset.format["columns"]:
        column = dataset.data.column(name)
        if pyarrow.types.is_list(column.type) or pyarrow.types.is_large_list(column.type):
            if pyarrow.types.is_nested(column.type.value_type):
                return None
            lengths = compute.list_value_length(column)
        elif pyarrow.types.is_string(column.type) or pyarrow.types.is_large_string(column.type):
            lengths = compute.binary_length(column)
        elif pyarrow.types.is_primitive(column.type):
            continue
        else:
            return None
        if dataset._indices is not None:  # After a shuffle, a filter or a split.
            lengths = lengths.take(dataset._indices.column(0))
        longest += compute.top_k_unstable(lengths, count).to_pylist()
        longest += compute.bottom_k_unstable(lengths, 1).to_pylist()  # Shows that they differ.
    return list(dict.fromkeys(longest))
