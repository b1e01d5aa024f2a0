"""Rewrites that a pattern cannot express. Each takes sibling nodes and a position, and yields other siblings."""

import ast
import builtins
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from sparring.judge.shrink import idioms
from sparring.judge.shrink.names import LETTERS, Comprehension
from sparring.judge.shrink.patterns import fill

Nodes = list[Any]
Rule = Callable[[Nodes, int], Iterator[Nodes]]

_MIRRORED = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE, ast.Eq: ast.Eq, ast.NotEq: ast.NotEq}
_LOOPS = ast.For | ast.While | ast.FunctionDef | ast.Lambda | Comprehension


def _in_place(rule: Callable[[Any], Iterator[Nodes]]) -> Rule:
    return lambda nodes, at: ([*nodes[:at], *new, *nodes[at + 1 :]] for new in rule(nodes[at]))


def _walk(nodes: Nodes) -> list[ast.AST]:
    return [node for root in nodes for node in ast.walk(root)]


def _stored(nodes: Nodes) -> set[str]:
    return {node.id for node in _walk(nodes) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _is_cheap(value: ast.AST) -> bool:
    """Whether evaluating it over and over leaves a program about as fast."""
    slow = (node for node in ast.walk(value) if isinstance(node, ast.Call | ast.comprehension))
    return isinstance(value, ast.Lambda) or all(ast.unparse(node).startswith(("len(", "range(")) for node in slow)


def _unrepeated(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    first = getattr(node, "generators", [node])[0]
    for child in ast.iter_child_nodes(node) if not isinstance(node, _LOOPS) else [getattr(first, "iter", ast.Pass())]:
        yield from _unrepeated(child)


def _can_inline(name: str, value: ast.AST, nodes: Nodes) -> bool:
    uses = [node for node in _walk(nodes) if isinstance(node, ast.Name) and node.id == name]
    once = len(uses) == 1 and any(uses[0] in _unrepeated(node) for node in nodes)
    return name not in _stored(nodes) and (once or _is_cheap(value))


@_in_place
def shorter_forms(node: Any) -> Iterator[Nodes]:
    match node:
        case ast.FunctionDef(name, arguments, [ast.Return(ast.expr() as value) | ast.Expr(value)], []):
            yield [ast.Assign([ast.Name(name, ast.Store())], ast.Lambda(arguments, value), lineno=0)]
        case ast.ImportFrom(module):
            yield [ast.ImportFrom(module, [ast.alias("*")], 0)]
        case ast.arg(name, ast.expr()):
            yield [ast.arg(name)]
        case ast.Call(ast.Lambda(ast.arguments([], names, None, [], _, None), body), values, []):
            given = {name.arg: value for name, value in zip(names, values, strict=False)}
            if all(_can_inline(name, value, [body]) for name, value in given.items()):
                yield [fill(body, given)]
        case ast.For(target, ast.List(items), body, otherwise):
            yield [ast.For(target, ast.Tuple(items, ast.Load()), body, otherwise, lineno=0)]
        case ast.BoolOp(ast.And(), values):
            for at in range(len(values) - 1):
                for chained in _chains(*values[at : at + 2]):
                    yield [_boolean(ast.And(), [*values[:at], chained, *values[at + 2 :]])]
    if isinstance(node, ast.FunctionDef) and node.returns:
        yield [ast.FunctionDef(**{name: value for name, value in vars(node).items() if name != "returns"})]


@_in_place
def strict_bounds(node: Any) -> Iterator[Nodes]:
    """`x>=3` as `x>2`, which is true of integers, and `x==3` likewise, which is true where 3 is the extreme."""
    match node:
        case ast.Compare(left, [operator], [ast.Constant(int(limit))]):
            for loose, strict, step in ((ast.GtE | ast.Eq, ast.Gt, -1), (ast.LtE | ast.Eq, ast.Lt, 1)):
                if isinstance(operator, loose) and limit + step >= 0:
                    yield [ast.Compare(left, [strict()], [ast.Constant(limit + step)])]


def _boolean(operator: ast.boolop, values: list[ast.expr]) -> ast.expr:
    return ast.BoolOp(operator, values) if len(values) > 1 else values[0]


def _chains(first: ast.expr, second: ast.expr) -> Iterator[ast.Compare]:
    """`0<=y<h and 0<=x<w` as `h>y>=0<=x<w`."""
    for left in _readings(first):
        for right in _readings(second):
            if ast.dump(left.comparators[-1]) == ast.dump(right.left):
                yield ast.Compare(left.left, left.ops + right.ops, left.comparators + right.comparators)


def _readings(node: ast.expr) -> Iterator[ast.Compare]:
    if isinstance(node, ast.Compare):
        yield node
        if all(type(operator) in _MIRRORED for operator in node.ops):
            last, *others = [node.left, *node.comparators][::-1]
            yield ast.Compare(last, [_MIRRORED[type(operator)]() for operator in node.ops[::-1]], others)


def flatten(nodes: Nodes, at: int) -> Iterator[Nodes]:
    """Put a variable's value where it is used, or what follows a `continue` under the opposite test."""
    before, after = nodes[:at], nodes[at + 1 :]
    match nodes[at]:
        case ast.Assign([ast.Name(name)], value):
            if _can_inline(name, value, after):
                yield [*before, *fill(after, {name: value})]
        case ast.If(test, [ast.Continue()], []) if after:
            yield [*before, ast.If(ast.UnaryOp(ast.Not(), test), after, [])]


def delete(nodes: Nodes, at: int) -> Iterator[Nodes]:
    """Docstrings, unused imports, demonstrations and guards all go this way."""
    node = nodes[at]
    if isinstance(node, ast.stmt | ast.alias) and len(nodes) > 1:
        yield [*nodes[:at], *nodes[at + 1 :]]
    elif isinstance(node, ast.BoolOp):
        for gone in node.values:
            yield [*nodes[:at], _boolean(node.op, [v for v in node.values if v is not gone]), *nodes[at + 1 :]]


def abbreviate(nodes: Nodes, at: int) -> Iterator[Nodes]:
    """Name something that a block repeats, as in `R=range`, ahead of the statement that first has it."""
    if not isinstance(nodes[at], ast.stmt):
        return
    rest = nodes[at:]
    everything, stored, here = _walk(rest), _stored(rest), set(ast.walk(rest[0]))
    taken = {vars(node).get(key) for node in _walk(nodes) for key in ("id", "arg", "name")}
    name = next((letter for letter in LETTERS[::-1] if letter not in taken), "__")
    repeats = defaultdict(list)
    for node in everything:
        if isinstance(node, ast.Name | ast.Constant | ast.Call | ast.Subscript | ast.BinOp | ast.Tuple):
            names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
            if not names & stored and not isinstance(getattr(node, "ctx", None), ast.Store):
                repeats[ast.unparse(node).replace(" ", "")].append(node)
    gains = {text: (len(text) - 1) * (len(uses) - 1) - 4 for text, uses in repeats.items() if not here.isdisjoint(uses)}
    for text in sorted((text for text in gains if gains[text] > 0), key=lambda text: -gains[text]):
        uses = [getattr(node, "id", node) for node in repeats[text]]
        assignment = ast.Assign([ast.Name(name, ast.Store())], fill(repeats[text][0], {}), lineno=0)
        yield [*nodes[:at], assignment, *fill(rest, dict.fromkeys(uses, ast.Name(name, ast.Load())))]


def spell_out(tree: ast.Module) -> ast.Module:
    """Undo aliases such as `R=range`: compression does better with the repeated word."""
    aliases: dict[str, ast.Name] = {}

    def is_alias(name: str, value: ast.expr) -> bool:
        if isinstance(value, ast.Name) and hasattr(builtins, value.id):
            aliases[name] = value
        return aliases.get(name) is value

    for node in list(ast.walk(tree)):
        if isinstance(node, ast.arguments):
            while node.defaults and node.args and is_alias(node.args[-1].arg, node.defaults[-1]):
                del node.args[-1], node.defaults[-1]
        elif isinstance(node, ast.Module | ast.FunctionDef):
            assignments = (each for each in node.body if isinstance(each, ast.Assign))
            gone = {each for each in assignments if is_alias(ast.unparse(each.targets[0]), each.value)}
            node.body = [each for each in node.body if each not in gone] or node.body
    return ast.Module(fill(tree.body, aliases), [])


CAUTIOUS: tuple[Rule, ...] = (idioms.USUAL, shorter_forms, flatten)
ALL: tuple[Rule, ...] = (delete, *CAUTIOUS, strict_bounds, idioms.BOLD)
