"""Rewrites written as Python. A capital letter stands for any expression, `BODY` and `ELSE` for whole blocks."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from sparring.judge.shrink.printing import load


class Patterns:
    """From lines of `before => after => another`. In them ` | ` breaks the line of a statement."""

    def __init__(self, expressions: str, statements: str) -> None:
        self._rules: defaultdict[type, list[list[list[Any]]]] = defaultdict(list)
        for table in (expressions, statements):
            for line in table.strip().splitlines():
                sides: list[list[Any]] = [load(side.strip().replace(" | ", "\n")).body for side in line.split("=>")]
                if table is expressions:
                    sides = [[side[0].value] for side in sides]
                self._rules[type(sides[0][0])].append(sides)

    def __call__(self, nodes: list[Any], at: int) -> Iterator[list[Any]]:
        for before, *afters in self._rules.get(type(nodes[at]), ()):
            found: dict[str, Any] = {}
            if _matches(before, nodes[at : at + len(before)], found):
                yield from ([*nodes[:at], *fill(after, found), *nodes[at + len(before) :]] for after in afters)


def fill(template: Any, values: Mapping[Any, Any]) -> Any:
    """A copy of a tree or a list of trees, with copies of `values` in place of those names or nodes."""
    if isinstance(template, list):
        items = (fill(item, values) for item in template)
        return [node for item in items for node in (item if isinstance(item, list) else [item])]
    if not isinstance(template, ast.AST):
        return template
    if values and (key := _block_name(template) or vars(template).get("id", template)) in values:
        return fill(values[key], {})
    copy = ast.AST.__new__(type(template))
    for name in (*template._fields, "lineno", "spelling"):
        setattr(copy, name, fill(getattr(template, name, None), values))
    return copy


def _block_name(node: object) -> str | None:
    match node:
        case ast.Expr(ast.Name("BODY" | "ELSE" as name)):
            return name
    return None


def _matches(pattern: Any, node: Any, found: dict[str, Any]) -> bool:
    if isinstance(pattern, list):
        if pattern and (name := _block_name(pattern[0])):
            found[name] = node
            return bool(node)
        return len(pattern) == len(node) and all(_matches(*pair, found) for pair in zip(pattern, node, strict=True))
    if isinstance(pattern, ast.Name) and pattern.id.isupper() and isinstance(node, ast.expr):
        first = found.setdefault(pattern.id, node)
        return first is node or ast.unparse(first) == ast.unparse(node)
    if type(pattern) is not type(node):
        return False
    if not isinstance(pattern, ast.AST):
        return bool(pattern == node)
    fields = (name for name in pattern._fields if name != "ctx")
    return all(_matches(getattr(pattern, name, None), getattr(node, name, None), found) for name in fields)
