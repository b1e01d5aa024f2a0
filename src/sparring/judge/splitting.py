"""Split one assert into calls, which the program answers, and a check, which it never sees.

`assert sorted(f(3)) == [1, 2]` becomes the call `f(3)` and the check `sorted(<result>) == [1, 2]`. Whatever would leave
the program a say in the check is refused. This is syntax only: no code runs here.
"""

import ast
from collections import Counter, deque
from collections.abc import Collection, Iterator
from datetime import datetime
from decimal import Decimal
from typing import Any

from sparring.errors import require

INPUT = "__input__"

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_PLAIN_METHODS = {
    name for kind in (str, bytes, list, set, int, float, Counter, deque, datetime, Decimal) for name in dir(kind)
}


class Splitter(ast.NodeTransformer):
    """`program` holds the names that a solution defines, and `classes` those of them that are classes."""

    def __init__(self, program: Collection[str], classes: Collection[str]) -> None:
        self.program, self.classes = program, classes
        self.calls: list[ast.expr] = []
        self.callees: Counter[str] = Counter()

    def split(self, test: ast.expr) -> ast.expr:
        """The check, which reads the result of `calls[i]` as `__input__(i)`."""
        match test:
            case ast.BoolOp(values=parts):
                test.values = [self.split(part) for part in parts]
            case ast.UnaryOp(op=ast.Not(), operand=part):
                test.operand = self.split(part)
            case _:
                constant = isinstance(test, ast.Tuple | ast.List | ast.Lambda | ast.GeneratorExp | ast.ListComp)
                require(not constant, "it tests a tuple, list or generator, whatever is in it; check the brackets")
                first = len(self.calls)
                test = self.visit(test)
                self._refuse_delegation(self.calls[first:], test)
        return test

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) and (callee := self._callee(node)):
            require(not self._constructs(node), f"a {callee} object cannot leave the sandbox; compare its attributes")
            return self._extracted(node, callee)
        match node:
            case ast.Compare(left=ast.ListComp(elt=each, generators=loops) as results, ops=[ast.Eq()]) if (
                callee := self._callee(each)
            ) and not any(loop.ifs for loop in loops):
                node.left = self._extracted(results, callee)  # safe here alone, where every item has to be right
        self._refuse_inseparable(node)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            # Hide the method while descending, or it would be taken for an attribute that the program evaluates.
            method, node.func = node.func, node.func.value
            self.generic_visit(node)
            method.value, node.func = node.func, method
            return node
        return self.generic_visit(node)

    def _extracted(self, node: ast.expr, callee: str) -> ast.expr:
        self.callees[callee] += 1
        self.calls.append(node)
        return ast.Call(ast.Name(INPUT, ast.Load()), [ast.Constant(len(self.calls) - 1)], [])

    def _callee(self, node: ast.expr) -> str | None:
        """The program's function or class behind `node`, if all of `node` is the program's to evaluate."""
        match node:
            case ast.Call(func=ast.Name(id=name)):
                return name if name in self.program else None
            case ast.Call(func=ast.Attribute(value=receiver, attr=method) as attribute):
                callee, has_arguments = self._callee(attribute), bool(node.args or node.keywords)
                if self._constructs(receiver) or method not in _PLAIN_METHODS:
                    return callee
                # The check calls a method of plain data, whose arguments, as in f(x).startswith("a"), are expected.
                require(
                    callee not in self.classes or not has_arguments,
                    "the last method's arguments may be inputs or expected values",
                )
                return None if has_arguments or hasattr(str, method) else callee
            case ast.Attribute(value=ast.Subscript(value=inner)) | ast.Attribute(value=inner) | ast.Call(func=inner):
                return self._callee(inner)
        return None

    def _constructs(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in self.classes

    def _refuse_inseparable(self, node: ast.AST) -> None:
        require(not isinstance(node, ast.NamedExpr), "`:=` is not supported; repeat the call")
        if isinstance(node, (ast.Lambda, *_COMPREHENSIONS)):
            outer = set() if isinstance(node, ast.Lambda) else set(ast.walk(node.generators[0].iter))
            require(
                not any(isinstance(n, ast.Call) and n not in outer and self._callee(n) for n in ast.walk(node)),
                "it calls the program inside a loop or lambda; loop over a literal, or write one assert per case",
            )
        if isinstance(node, ast.Compare):
            for left, op, right in zip([node.left, *node.comparators], node.ops, node.comparators, strict=False):
                if isinstance(op, ast.Is | ast.IsNot) and (self._callee(left) or self._callee(right)):
                    require(_is_singleton(left) or _is_singleton(right), "`is` works only with None, True and False")

    def _refuse_delegation(self, calls: list[ast.expr], check: ast.expr) -> None:
        """Refuse `f(x) == oracle(x)`, `valid(f(x))` and `same(f(x), 3)`: the program defines those functions too."""
        steps = [list(self._steps(call)) for call in calls]
        names = sorted({chain[0][0] for chain in steps if chain})
        require(len(names) < 2, f"the program would define both `{'` and `'.join(names)}`; write the value out")
        for (name, outermost), *inner in filter(None, steps):
            if any(other != name for other, _ in inner):
                # With further arguments it may be a comparison or a distance, for which 0 or 1 is an easy guess.
                compares = len(outermost.args) + len(outermost.keywords) + isinstance(outermost.func, ast.Attribute) > 1
                require(
                    any(not (compares and _is_small(value)) for value in _expected(check)),
                    f"the program's own `{name}` would decide the result; compare with the expected value instead",
                )

    def _steps(self, call: ast.expr) -> Iterator[tuple[str, ast.Call]]:
        """The calls of the program's functions, and of its objects' methods with arguments, the outermost first."""
        for node in ast.walk(call):
            if isinstance(node, ast.Call) and (callee := self._callee(node)) and not self._constructs(node):
                if not isinstance(node.func, ast.Attribute):
                    yield callee, node
                elif node.args or node.keywords:
                    yield f"{callee}.{node.func.attr}", node


def _expected(check: ast.AST) -> Iterator[object]:
    """The constants and empty collections in a check, but for None, True and False."""
    match check:
        case ast.Call(func=ast.Name(id="__input__")):
            pass
        case ast.Constant(value=value):
            yield from () if _is_singleton(check) else [value]
        case ast.List(elts=[]) | ast.Tuple(elts=[]) | ast.Dict(keys=[]):
            yield ()
        case _:
            for child in ast.iter_child_nodes(check):
                yield from _expected(child)


def _is_small(value: object) -> bool:
    return value == () or (isinstance(value, int | float) and abs(value) <= 1)


def _is_singleton(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and (node.value is None or isinstance(node.value, bool))
