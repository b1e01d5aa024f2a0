"""Write out an assert's loops over literals, so that each call in them can be split from its check."""

import ast
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from sparring.judge.syntax import names_in

MAX_CASES = 1000


class Unroller(ast.NodeTransformer):
    """`f(x) == x for x in range(2)` becomes `[f(0) == 0, f(1) == 1]`, if it uses one of the `program`'s names."""

    def __init__(self, program: Collection[str]) -> None:
        self._program = program
        self._cases = 0

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        loop, *more = node.generators
        rebinds = any(isinstance(n, ast.comprehension | ast.Lambda) for n in ast.walk(node.elt))
        if more or loop.ifs or rebinds or not any(name in self._program for name in names_in(node.elt)):
            return node
        with suppress(ValueError, TypeError, OverflowError, SyntaxError):
            items = self._items(loop.iter)
            cases = [_Filler(_bind(loop.target, item)).visit(_copy(node.elt)) for item in items]
            return ast.List(cases, ast.Load())
        return node

    visit_GeneratorExp = visit_ListComp

    def _items(self, node: ast.expr) -> list[ast.expr]:
        match node:
            case ast.Call(func=ast.Name(id="range"), args=bounds, keywords=[]) if "range" not in self._program:
                values = range(*map(ast.literal_eval, bounds))
            case _:
                values = ast.literal_eval(node)
        self._cases += len(values)
        if self._cases > MAX_CASES:
            raise ValueError("too many cases")
        return node.elts if isinstance(node, ast.List | ast.Tuple) else [_literal(value) for value in values]


def _literal(value: object) -> ast.expr:
    return ast.parse(repr(value), mode="eval").body


def _copy(node: ast.expr) -> ast.expr:
    """Not `deepcopy`: all trees share their operator nodes, to which python-minifier attaches trees of its own."""
    return ast.parse(f"({ast.unparse(node)})", mode="eval").body


def _bind(target: ast.expr, item: ast.expr) -> dict[str, ast.expr]:
    match target, item:
        case ast.Name(id=name), _:
            return {name: item}
        case (ast.Tuple(elts=targets) | ast.List(elts=targets), ast.Tuple(elts=parts) | ast.List(elts=parts)):
            return {name: value for pair in zip(targets, parts, strict=True) for name, value in _bind(*pair).items()}
    raise ValueError("the item cannot be unpacked here")


class _Filler(ast.NodeTransformer):
    def __init__(self, values: dict[str, ast.expr]) -> None:
        self._values = values

    def visit_Name(self, node: ast.Name) -> Any:
        return _copy(self._values.get(node.id, node))
