"""Edits a script as a user would, who has only the text that opmem prints."""

import ast
import re
import shlex
import textwrap


def follow_edits(source, text):
    """Returns the new source, its environment, and its number of ranks or 0."""
    script = _Script(source)
    for step in re.split(r"\n(?! )", text):
        head, _, body = step.partition("\n")
        script.follow(head, textwrap.dedent(body))
    return ast.unparse(ast.fix_missing_locations(script.tree)), script.environment, script.ranks


def _parsed(code):
    """With no line numbers, so that later steps find only the original lines."""
    tree = ast.parse(code)
    for node in ast.walk(tree):
        node.lineno = node.end_lineno = 0
    return tree.body


class _Script:
    def __init__(self, source):
        self.tree, self.environment, self.ranks = ast.parse(source), {}, 0
        self._parts = None

    def follow(self, head, body):
        place = re.match(r"\w+\.py:(\d+): ", head)
        line = int(place[1]) if place else None
        if imports := re.search(r": import (.*?), and ", head):
            self.tree.body[:0] = _parsed(f"import {imports[1].replace(' and', ',')}")
        if callee := re.search(r"pass to (\w+):", head):
            self._pass(self._call(line, callee[1]), body)
        elif callee := re.search(r"in place of (\w+)(?:, without (.*))?, call:", head):
            call = self._call(line, callee[1])
            call.func = _parsed(body)[0].value
            call.keywords = [each for each in call.keywords if each.arg not in (callee[2] or "")]
        elif "give init_process_group this backend" in head:
            self._call(line, "init_process_group").args[:1] = [_parsed(body)[0].value]
        elif head.endswith(": before this line, add:"):
            block, place = self._statement(line)
            block[place:place] = _parsed(body)
        elif head.startswith("Before anything uses the card"):
            self.tree.body[:0] = _parsed(body)
        elif "do not move the model" in head or "remove DistributedDataParallel" in head:
            block, place = self._statement(line)
            block[place] = ast.Pass(lineno=line, end_lineno=line)
        elif "of each tensor of the batch keep" in head:
            loop, names = self._loop(line)
            loop.body[:0] = _parsed(f"{names} = [{body} for tensor in {names}]")
        elif "loop over its parts" in head:
            self._parts = (*self._loop(line), body)
        elif "end that inner loop with this backward" in head:
            self._add_inner_loop(line, *self._parts)
        elif head == "Add to the script's arguments:":
            self.tree.body[:0] = _parsed(f"import sys; sys.argv += {shlex.split(body)}")
        elif "in its environment" in head:
            self.environment.update(each.split("=") for each in body.splitlines())
        elif head == "Start it with:":
            nodes = re.search(r"--nnodes (\d+)", body)
            self.ranks = int(body.split()[-1]) * int(nodes[1] if nodes else 1)
        else:
            assert line is None, head
            assert not body, head

    def _call(self, line, callee):
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return next(
            call
            for call in calls
            if call.lineno == line and ast.unparse(call.func).endswith(callee)
        )

    def _pass(self, call, body):
        given = _parsed(f"f({body})")[0].value.keywords
        names = {each.arg for each in given}
        call.keywords = [each for each in call.keywords if each.arg not in names] + given

    def _statement(self, line):
        for node in ast.walk(self.tree):
            block = getattr(node, "body", None)
            for place, statement in enumerate(block if isinstance(block, list) else ()):
                if statement.lineno == line:
                    return block, place
        raise AssertionError(f"no statement begins at line {line}")

    def _loop(self, line):
        block, place = self._statement(line)
        return block[place], ast.unparse(block[place].target)

    def _add_inner_loop(self, line, loop, names, split):
        end = self._statement(line)[1] + 1
        start = next(place for place, each in enumerate(loop.body) if each.lineno)
        whole, inner = _parsed(
            f"batch = {names}\nfor {names} in zip(*[{split} for tensor in batch]): pass"
        )
        *forward, backward = loop.body[start:end]
        inner.body = [
            *forward,
            *_parsed(f"loss = loss * len({names}[0]) / len(batch[0])"),
            backward,
        ]
        loop.body[start:end] = [whole, inner]
