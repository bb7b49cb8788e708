"""Reads the roles of a function's arguments and results from their names, types and structure."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from opmem._jax import updates
from opmem._jax.signature import Signature

Roles = list[str | None]
"""One for each leaf. None where nothing shows it."""

_WHOSE = r"(?:(?:model|net|network|actor|critic|target|ema|train|training|trainable|frozen|new)_)?"
_PARAMETERS = re.compile(_WHOSE + "(?:params|parameters)")
_OPTIMIZER_STATE = re.compile(r"(?:\w+_)?(?:opt|optim|optimi[sz]er|adam|tx)_?states?")
# Gradients have their parameters' paths, so "params" inside an argument needs such a holder.
_HOLDER = re.compile(_WHOSE + "(?:state|variables|vars|model|carry)")
_DERIVED = re.compile(r"(?:\w+_)?(?:grad|gradient|update|delta|mask|tangent|cotangent)s?")
_KEY = re.compile(r"\[(?:'[^']*'|[^\]])*\]|\.?\w+")


class _Node(NamedTuple):
    tree: Any  # Its PyTreeDef.
    kind: type
    leaves: range
    depth: int
    children: list[_Node]

    def walk(self) -> Iterator[_Node]:
        yield self
        for child in self.children:
            yield from child.walk()

    def of(self, values: list[Any]) -> list[Any]:
        return values[self.leaves.start : self.leaves.stop]


def _node(tree: Any, start: int = 0, depth: int = 0) -> _Node:
    """Unlike unflattening the tree, this runs no code of the user's."""
    children, end = [], start
    for child in tree.children():
        children.append(_node(child, end, depth + 1))
        end += child.num_leaves
    kind = (tree.node_data() or [object])[0]
    node = _Node(tree, kind, range(start, start + tree.num_leaves), depth, children)
    return _with_variable_kinds(node) if ("flax", "NodeStates") in _bases(kind) else node


def _with_variable_kinds(node: _Node) -> _Node:
    """`nnx.jit` passes an object as a graph, which has its variables' types, and their arrays."""
    try:
        graph, states = node.children
        (arrays,) = states.children
        parts = graph.tree.node_data()[1].nodes
        kinds = [part.type for part in parts if type(part).__name__ == "VariableDef"]
        pairs = zip(arrays.children, kinds, strict=True)
        arrays.children[:] = [array._replace(kind=kind) for array, kind in pairs]
    except (AttributeError, TypeError, ValueError):
        pass  # Another layout, or arrays that are no variables: the types cannot be matched.
    return node


@functools.lru_cache(maxsize=256)
def _bases(kind: type) -> set[tuple[str, str]]:
    """The package and name of each class that `kind` is."""
    return {(str(each.__module__).partition(".")[0], each.__name__) for each in kind.__mro__}


def _has_optimizer_type(node: _Node) -> bool:
    return any(
        (package == "optax" and name.endswith("State")) or (package, name) == ("flax", "OptState")
        for package, name in _bases(node.kind)
    )


class _Arguments:
    def __init__(self, signature: Signature) -> None:
        self.roles: Roles = [None] * signature.in_tree.num_leaves
        self.groups: list[_Node] = []  # The largest nodes that are given a role.
        # The tree is (positional, keywords).
        self.given = [each for half in _node(signature.in_tree).children for each in half.children]
        self._keys = [_KEY.findall(path) for path in signature.paths]
        self._depths = {
            node.leaves.start: node.depth
            for argument in self.given
            for node in argument.walk()
            if node.leaves and not node.children
        }
        for argument in self.given:
            self._look_at(argument, held=True, in_model=False)

    def _name(self, node: _Node) -> str:
        """A path has one key for each level, and may have more before its argument's."""
        if not node.leaves:
            return ""
        keys, below = self._keys[node.leaves.start], self._depths[node.leaves.start] - node.depth
        return keys[-1 - below].strip("[]'.") if below < len(keys) else ""

    def _is_optimizer_state(self, node: _Node) -> bool:
        return _has_optimizer_type(node) or bool(_OPTIMIZER_STATE.fullmatch(self._name(node)))

    def _look_at(self, node: _Node, *, held: bool, in_model: bool) -> None:
        name = self._name(node)
        named_parameters = held and bool(_PARAMETERS.fullmatch(name))
        # Flax's variables are often called params too, and have other collections beside those.
        only_parameters = named_parameters and "params" not in map(self._name, node.children)
        if self._is_optimizer_state(node):
            self._give(node, "optimizer_state")
        elif _DERIVED.fullmatch(name):
            return
        elif held and name == "batch_stats":
            self._give(node, "buffer")
        elif only_parameters or (in_model and ("flax", "Param") in _bases(node.kind)):
            self._give(node, "parameter")
        else:
            has_state = named_parameters or (held and bool(_HOLDER.fullmatch(name)))
            has_state = has_state or any(map(self._is_optimizer_state, node.children))
            for child in node.children:
                self._look_at(child, held=has_state, in_model=in_model or has_state)

    def _give(self, node: _Node, role: str) -> None:
        # The state of jax.example_libraries' optimizers has the parameters in it, unnamed.
        if not any(("jax", "OptimizerState") in _bases(each.kind) for each in node.walk()):
            self.roles[node.leaves.start : node.leaves.stop] = [role] * len(node.leaves)
            self.groups.append(node)


class _Results:
    """Gradients are shaped like parameters, so a result must be shown to replace an argument."""

    def __init__(self, signature: Signature, arguments: _Arguments) -> None:
        self.roles: Roles = [None] * signature.out_tree.num_leaves
        self._signature = signature
        self._arguments = arguments
        # Such as a TrainState. A plain tuple may as well come back as (updates, state).
        self._whole_states = [
            node
            for argument in arguments.given
            for node in argument.walk()
            if node.kind not in (tuple, list)
            and {"parameter", "optimizer_state"} <= set(node.of(arguments.roles))
        ]
        self._groups: dict[int, list[_Node]] = {}  # By their first leaf.
        for group in arguments.groups:
            self._groups.setdefault(group.leaves.start, []).append(group)
        self._look_at(_node(signature.out_tree))

    @functools.cached_property
    def _sources(self) -> list[frozenset[int]]:
        return updates.sources_of_results(self._signature, self._arguments.roles)

    def _look_at(self, node: _Node) -> None:
        if not node.leaves:
            return
        place = slice(node.leaves.start, node.leaves.stop)
        if _has_optimizer_type(node):
            self.roles[place] = ["optimizer_state"] * len(node.leaves)
        elif replaced := self._replaced_by(node):
            self.roles[place] = replaced.of(self._arguments.roles)
        else:
            for child in node.children:
                self._look_at(child)

    def _replaced_by(self, node: _Node) -> _Node | None:
        for state in self._whole_states:
            if self._is_alike(state, node):
                return state
        for first in self._sources[node.leaves.start] if self._groups else ():
            for group in self._groups.get(first, ()):
                pairs = zip(group.leaves, node.of(self._sources), strict=False)
                if self._is_alike(group, node) and all(leaf in made for leaf, made in pairs):
                    return group
        return None

    def _is_alike(self, argument: _Node, result: _Node) -> bool:
        shapes = argument.of(self._signature.in_shapes), result.of(self._signature.out_shapes)
        same = argument.kind is result.kind and shapes[0] == shapes[1]
        return same and bool(argument.tree == result.tree)


class FunctionRoles(NamedTuple):
    """Each role with the place of its array, as an executable is given them and returns them."""

    arguments: dict[int, str]
    results: dict[int, str]


def roles_of(signature: Signature | None) -> FunctionRoles:
    if signature is None:
        return FunctionRoles({}, {})
    arguments = _Arguments(signature)
    results = _Results(signature, arguments)
    return FunctionRoles(
        {place: role for place, role in enumerate(arguments.roles, signature.constants) if role},
        {place: role for place, role in enumerate(results.roles) if role},
    )
