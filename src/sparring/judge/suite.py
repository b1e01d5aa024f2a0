"""A task's tests, split into what the program's process gets and what it must not. No code runs here."""

import ast
import builtins
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sparring.errors import UsageError, require
from sparring.judge.splitting import INPUT, Splitter
from sparring.judge.syntax import bound_names, foreign_imports, import_statements, names_in, parse
from sparring.judge.unrolling import Unroller

ENTRY = "__entry__"
"""What calls and setup code name the entry function, so that binding it shadows nothing in the program."""

NOT_LITERAL = object()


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
    try:
        return _suite(asserts, reference, setup, imports)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the tests hold a number too long or code too deep to write out: {error}") from None


def _suite(asserts: Sequence[str], reference: str, setup: str, imports: Sequence[str]) -> Suite:
    fixtures = _parse("\n".join([*imports, setup]), "the setup code")
    solution = _parse(reference, "the reference solution") if reference else _outline(asserts, fixtures)
    foreign = foreign_imports(fixtures)
    require(not foreign, f"the tests import {', '.join(foreign)}, but the sandbox has only the standard library")
    builder = _Builder(solution, fixtures)
    checks, splitter = tuple(builder.check(text) for text in asserts), builder.splitter
    entry = splitter.callees.most_common(1)[0][0]

    for root in (fixtures, *splitter.calls):
        for node in ast.walk(root):
            if isinstance(node, ast.Name) and node.id == entry:
                node.id = ENTRY
    return Suite(
        entry=entry,
        setup="\n".join([*builder.call_imports.values(), ast.unparse(fixtures)]),
        calls=tuple(map(ast.unparse, splitter.calls)),
        checks=checks,
        check_imports="\n".join(builder.check_imports.values()),
        reference=reference,
    )


def _parse(source: str, what: str) -> ast.Module:
    try:
        return parse(source)
    except SyntaxError as error:
        raise UsageError(f"{what} is not valid Python: {error}") from None


def _outline(asserts: Sequence[str], fixtures: ast.Module) -> ast.Module:
    """Empty definitions of what the tests need from a program. A name with a capital may be a class."""
    trees: list[ast.AST] = [fixtures]
    for text in asserts:
        with suppress(SyntaxError):  # reported with its assert
            trees.append(parse(text.strip()))
    missing = names_in(*trees) - bound_names(fixtures) - vars(builtins).keys()
    missing -= {a.asname or a.name for n in fixtures.body if isinstance(n, ast.ImportFrom) for a in n.names}
    nodes = [node for tree in trees for node in ast.walk(tree)]
    receivers = {node.value for node in nodes if isinstance(node, ast.Attribute) and not hasattr(str, node.attr)}
    calls = [(n.func.id, n) for n in nodes if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)]
    classes = {name for name, call in calls if name[0].isupper() and call in receivers}
    names = sorted(missing & {name for name, _ in calls})
    return parse("\n".join(f"class {name}: pass" if name in classes else f"def {name}(): pass" for name in names))


class _Builder:
    """Turns asserts into checks, and gathers the imports that each side needs."""

    def __init__(self, solution: ast.Module, fixtures: ast.Module) -> None:
        self.modules = solution, fixtures
        program = bound_names(solution)
        self.defined = program | bound_names(fixtures)
        self.splitter = Splitter(program, {node.name for node in solution.body if isinstance(node, ast.ClassDef)})
        self.call_imports: dict[str, str] = {}
        self.check_imports: dict[str, str] = {}

    def check(self, text: str) -> Check:
        calls, first = self.splitter.calls, len(self.splitter.calls)
        try:
            match _parse(text.strip(), "it").body:
                case [ast.Assert(test=test)]:
                    unrolled = Unroller(self.splitter.program).visit(test) if "for" in text else test
                    condition = self.splitter.split(unrolled)
                case _:
                    raise UsageError("a test must be a single assert statement")
            require(len(calls) > first, "it calls no function of the reference or, without one, none but built-ins")
            self.call_imports |= self._imports(names_in(*calls[first:]) - self.defined)
            self.check_imports |= self._imports(self._check_names(condition))
            return Check(text, range(first, len(calls)), ast.unparse(condition), _literal(condition))
        except (UsageError, RecursionError) as error:
            cause = error if isinstance(error, UsageError) else "it is nested too deeply"
            raise UsageError(f"cannot judge `{text:.500}`: {cause}") from None

    def _check_names(self, condition: ast.expr) -> set[str]:
        names = names_in(condition) - {INPUT}
        exposed = ", ".join(sorted(names & self.defined))
        require(not exposed, f"the program can change `{exposed}`, so it may appear only in a call's arguments")
        require(not names & {"eval", "exec"}, "it would run the program's result as code")
        return names

    def _imports(self, names: set[str]) -> dict[str, str]:
        imports = import_statements(names, *self.modules)
        unknown = ", ".join(sorted(names - imports.keys() - vars(builtins).keys()))
        require(not unknown, f"`{unknown}` is not a built-in, nor imported by name from the standard library")
        return imports


def _literal(condition: ast.expr) -> object:
    match condition:
        case ast.Compare(left=ast.Call(func=ast.Name(id="__input__")), ops=[ast.Eq()], comparators=[expected]):
            with suppress(ValueError, TypeError):
                return ast.literal_eval(expected)
    return NOT_LITERAL
