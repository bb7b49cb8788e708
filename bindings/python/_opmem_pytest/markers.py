"""Combines a test's markers into budgets."""

from __future__ import annotations

import pytest
from opmem._budget import Budget
from opmem._profile import profile


def _markers_by_distance(item: pytest.Item) -> list[list[pytest.Mark]]:
    """The markers by level, nearest first: parameter, function, classes, module."""
    of_parameter = getattr(getattr(item, "callspec", None), "marks", [])
    levels: dict[object, list[pytest.Mark]] = {None: []}
    for node, marker in item.iter_markers_with_node("opmem"):
        is_parameters = any(marker is each for each in of_parameter)
        levels.setdefault(None if is_parameters else node, []).append(marker)
    return list(levels.values())


def _checked(marker: pytest.Mark) -> Budget:
    try:
        if marker.args:
            raise TypeError('name each argument, as in peak_at_most="20MiB"')
        budget = Budget(**marker.kwargs)
        profile(**budget.options)
        return budget
    except (TypeError, ValueError) as error:
        cause = str(error)
    pytest.fail(f"the marker opmem(...): {cause}", pytrace=False)


def budgets_of(item: pytest.Item) -> list[Budget]:
    """For each argument and device, the nearest markers apply."""
    budgets: list[Budget] = []
    given: set[tuple[str, str | None]] = set()  # Arguments and devices.
    for markers in _markers_by_distance(item):
        level = [_checked(marker) for marker in markers]
        for budget in level:
            budget.sizes = {
                name: size
                for name, size in budget.sizes.items()
                if (name, budget.device) not in given
            }
        given |= {(name, budget.device) for budget in level for name in budget.sizes}
        for budget in level:
            for name, device in given:
                if budget.device is None and device is not None and name in budget.sizes:
                    budget.exempt[name].append(device)
        budgets += [budget for budget in level if budget.sizes]
    return budgets
