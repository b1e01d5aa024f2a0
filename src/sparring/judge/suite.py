"""Split a task's asserts into calls, which the program answers, and checks, which it never sees.

`assert sorted(f(3)) == [1, 2]` becomes the call `f(3)` and the check `sorted(<result>) == [1, 2]`.
This is syntax only: no code runs here.
"""

import ast
import builtins
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sparring.errors import UsageError, require
from sparring.judge.syntax import bound_names, foreign_imports, import_statements, names_in, parse

ENTRY = "__entry__"
"""What calls and setup code name the entry function, so that binding it shadows nothing in the program."""

NOT_LITERAL = object()

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Check:
    """One assert, with the program's part taken out."""

    text: str
    calls: range
    """The positions in `Suite.calls` of the results that it needs."""
    expression: str
    """The condition, reading result `i` as `__input__(i)`."""
    literal: object = field(compare=False)
    """The expected value if the condition is just `result == literal`, else `NOT_LITERAL`."""


@dataclass(frozen=True)
class Suite:
    """A task's tests. Only `setup` and `calls` ever share a process with the program."""

    entry: str
    """The name of the function that the tests call."""
    setup: str
    calls: tuple[str, ...]
    checks: tuple[Check, ...]
    check_imports: str
    reference: str


def parse_suite(asserts: Sequence[str], *, reference: str = "", setup: str = "", imports: Sequence[str] = ()) -> Suite:
    """Split `asserts`, or raise `UsageError` for one that cannot be judged safely.

    The reference solution tells which names a program has to define. Without one, they are the names that the tests
    call and that nothing else defines.
    """
    require(asserts, "there are no tests; give at least one assert")
    fixtures = _parse("\n".join([*imports, setup]), "the setup code")
    solution = _parse(reference, "the reference solution") if reference else _outline(asserts, fixtures)
    foreign = foreign_imports(fixtures)
    require(not foreign, f"the tests import {', '.join(foreign)}, but the sandbox has only the standard library")
    splitter = _Splitter(solution, fixtures)
    checks = tuple(splitter.split(text) for text in asserts)
    entry = splitter.callees.most_common(1)[0][0]

    for root in (fixtures, *splitter.calls):
        for node in ast.walk(root):
            if isinstance(node, ast.Name) and node.id == entry:
                node.id = ENTRY
    return Suite(
        entry=entry,
        setup="\n".join([*splitter.call_imports.values(), ast.unparse(fixtures)]),
        calls=tuple(map(ast.unparse, splitter.calls)),
        checks=checks,
        check_imports="\n".join(splitter.check_imports.values()),
        reference=reference,
    )


def _parse(source: str, what: str) -> ast.Module:
    try:
        return parse(source)
    except SyntaxError as error:
        raise UsageError(f"{what} is not valid Python: {error}") from None


def _outline(asserts: Sequence[str], fixtures: ast.Module) -> ast.Module:
    """Empty definitions of what the tests need from a program. `Solution()`, so written, makes an object."""
    trees: list[ast.AST] = [fixtures]
    for text in asserts:
        with suppress(SyntaxError):  # reported with its assert
            trees.append(parse(text.strip()))
    missing = names_in(*trees) - bound_names(fixtures) - vars(builtins).keys()
    missing -= {a.asname or a.name for n in fixtures.body if isinstance(n, ast.ImportFrom) for a in n.names}
    definitions = [
        f"class {name}: pass" if name[0].isupper() and not node.args else f"def {name}(): pass"
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and (name := node.func.id) in missing
    ]
    return parse("\n".join(dict.fromkeys(definitions)))


class _Splitter(ast.NodeTransformer):
    """Moves the program's part of each assert to `calls`, and refuses what would leave it a say in the check."""

    def __init__(self, solution: ast.Module, fixtures: ast.Module) -> None:
        self.modules = solution, fixtures
        self.program = bound_names(solution)
        self.defined = self.program | bound_names(fixtures)
        self.classes = {node.name for node in solution.body if isinstance(node, ast.ClassDef)}
        self.calls: list[ast.expr] = []
        self.callees: Counter[str] = Counter()
        self.call_imports: dict[str, str] = {}
        self.check_imports: dict[str, str] = {}

    def split(self, text: str) -> Check:
        first = len(self.calls)
        try:
            match _parse(text.strip(), "it").body:
                case [ast.Assert(test=test)]:
                    self._refuse_delegated_comparison(test)
                    condition = self.visit(test)
                case _:
                    raise UsageError("a test must be a single assert statement")
            require(len(self.calls) > first, "it calls no function that a solution has to define")
            self.call_imports |= self._imports(names_in(*self.calls[first:]) - self.defined)
            self.check_imports |= self._imports(self._check_names(condition))
            return Check(text, range(first, len(self.calls)), ast.unparse(condition), _literal(condition))
        except (UsageError, RecursionError) as error:
            cause = error if isinstance(error, UsageError) else "it is nested too deeply"
            raise UsageError(f"cannot judge `{text:.500}`: {cause}") from None

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) and (callee := self._callee(node)):
            require(not self._constructs(node), f"a {callee} object cannot leave the sandbox; compare its attributes")
            self.callees[callee] += 1
            self.calls.append(node)
            return ast.Call(ast.Name("__input__", ast.Load()), [ast.Constant(len(self.calls) - 1)], [])
        self._refuse_inseparable(node)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            # Hide the method while descending, or it would be taken for an attribute that the program evaluates.
            method, node.func = node.func, node.func.value
            self.generic_visit(node)
            method.value, node.func = node.func, method
            return node
        return self.generic_visit(node)

    def _callee(self, node: ast.expr) -> str | None:
        """The program's function or class behind `node`, if all of `node` is the program's to evaluate."""
        match node:
            case ast.Call(func=ast.Name(id=name)):
                return name if name in self.program else None
            case ast.Call(func=ast.Attribute(value=receiver)):
                # The arguments of a method on a result, as in f(x).startswith("a"), are expected values.
                callee = self._callee(receiver)
                if self._constructs(receiver) or not (node.args or node.keywords):
                    return callee
                require(callee not in self.classes, "the last method's arguments may be inputs or expected values")
                return None
            case ast.Call(func=inner) | ast.Attribute(value=inner) | ast.ListComp(elt=inner):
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
                "it calls the program inside a loop or lambda; write one assert per case",
            )
        if isinstance(node, ast.Compare):
            for left, op, right in zip([node.left, *node.comparators], node.ops, node.comparators, strict=False):
                if isinstance(op, ast.Is | ast.IsNot) and (self._callee(left) or self._callee(right)):
                    require(_is_singleton(left) or _is_singleton(right), "`is` works only with None, True and False")

    def _refuse_delegated_comparison(self, test: ast.expr) -> None:
        """Refuse `same(f(x), 3)` and `f(x) == oracle(x)`, as the program would define `same` and `oracle` too."""
        match test:
            case ast.BoolOp(values=parts):
                for part in parts:
                    self._refuse_delegated_comparison(part)
            case ast.UnaryOp(operand=part):
                self._refuse_delegated_comparison(part)
            case ast.Compare(left=part, comparators=[other]) if _is_singleton(other):
                self._refuse_delegated_comparison(part)
            case ast.Call() if name := self._callee(test):
                inner = {self._callee(argument) for argument in [*test.args, *(k.value for k in test.keywords)]}
                require(
                    inner <= {None, name, *self.classes},
                    f"the program's own `{name}` would decide the result; compare with == instead",
                )
            case _:
                names = sorted(self._outermost_callees(test))
                require(len(names) < 2, f"the program would define both `{'` and `'.join(names)}`; write the value out")

    def _outermost_callees(self, node: ast.AST) -> set[str]:
        if isinstance(node, ast.expr) and (name := self._callee(node)):
            return set() if self._constructs(node) else {name}
        return set().union(*map(self._outermost_callees, ast.iter_child_nodes(node)))

    def _check_names(self, condition: ast.expr) -> set[str]:
        names = names_in(condition) - {"__input__"}
        exposed = ", ".join(sorted(names & self.defined))
        require(not exposed, f"the program can change `{exposed}`, so it may appear only in a call's arguments")
        require(not names & {"eval", "exec"}, "it would run the program's result as code")
        return names

    def _imports(self, names: set[str]) -> dict[str, str]:
        imports = import_statements(names, *self.modules)
        unknown = ", ".join(sorted(names - imports.keys() - vars(builtins).keys()))
        require(not unknown, f"`{unknown}` is not a built-in, nor imported by name from the standard library")
        return imports


def _is_singleton(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and (node.value is None or isinstance(node.value, bool))


def _literal(condition: ast.expr) -> object:
    match condition:
        case ast.Compare(left=ast.Call(func=ast.Name(id="__input__")), ops=[ast.Eq()], comparators=[expected]):
            with suppress(ValueError, TypeError):
                return ast.literal_eval(expected)
    return NOT_LITERAL
