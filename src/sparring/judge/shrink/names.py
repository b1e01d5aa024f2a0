"""A program as text with holes where its variables stand, and which variables may share a name."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, product
from string import ascii_letters

from sparring.judge.syntax import parse

LETTERS = ascii_letters + "_"
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_Scopes = tuple[ast.AST, ...]
"""From the module inwards."""


@dataclass
class Variable:
    name: str
    fixed: bool = False
    scopes: set[ast.AST] = field(default_factory=set)
    """Its own, and all on the way to its uses. Two variables can share a name if they share none of these."""
    offsets: list[int] = field(default_factory=list)


class Template:
    def __init__(self, text: str) -> None:
        source = text.encode()
        self.variables = _variables(parse(text), source)
        holes = sorted((at, n) for n, each in enumerate(self.variables) if not each.fixed for at in each.offsets)
        self._holes = [number for _, number in holes]
        starts = [0, *(at + len(self.variables[number].name.encode()) for at, number in holes)]
        ends = [*(at for at, _ in holes), len(source)]
        self.pieces = [source[start:end].decode() for start, end in zip(starts, ends, strict=True)]

    def fill(self, names: Sequence[str]) -> str:
        parts = [""] * (2 * len(self.pieces) - 1)
        parts[::2], parts[1::2] = self.pieces, [names[number] for number in self._holes]
        return "".join(parts)

    def short_names(self, alphabet: str = LETTERS, share: bool = False) -> list[str]:
        """The most used variables choose first. Unless told to `share`, they do so only once letters run out."""
        names = [variable.name for variable in self.variables]
        taken: defaultdict[str, set[ast.AST]] = defaultdict(set)
        for n, variable in sorted(enumerate(self.variables), key=lambda v: (not v[1].fixed, -len(v[1].offsets))):
            if not variable.fixed:
                unused = [] if share else [letter for letter in alphabet if not taken[letter]]
                longer = map("".join, product(alphabet, ascii_letters[26:]))  # a capital, so never a keyword
                free = (name for name in chain(unused, alphabet, longer) if taken[name].isdisjoint(variable.scopes))
                names[n] = next(free, variable.name)
            taken[names[n]] |= variable.scopes
        return names


def rename(text: str) -> str:
    template = Template(text)
    return template.fill(template.short_names())


def _variables(tree: ast.Module, source: bytes) -> list[Variable]:
    mentions = list(_mentions(tree, (tree,)))
    globals_, nonlocals = (
        {(name, path[-1]) for name, node, path, _ in mentions if isinstance(node, kind)}
        for kind in (ast.Global, ast.Nonlocal)
    )
    owned = {(name, home) for name, _, _, home in mentions if home} - globals_ - nonlocals
    owned |= {(name, tree) for name, _ in globals_}
    nodes = list(ast.walk(tree))
    keywords = {node.arg for node in nodes if isinstance(node, ast.keyword)}
    quoted: set[str] = set()
    if any(name in ("eval", "exec", "locals", "globals", "vars") for name, *_ in mentions):
        strings = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
        quoted = set(re.findall(r"[^\W\d]\w*", " ".join(strings)))

    lines = [0, *accumulate(map(len, source.splitlines(keepends=True)))]
    found: dict[tuple[str, ast.AST], Variable] = {}
    for name, node, path, _ in mentions:
        visible = [scope for scope in path if scope is path[-1] or not isinstance(scope, ast.ClassDef)]
        home = next((scope for scope in visible[::-1] if (name, scope) in owned or (name, scope) in globals_), tree)
        home = home if (name, home) in owned else tree
        variable = found.setdefault((name, home), Variable(name))
        variable.scopes.update(path[path.index(home) :])
        start = lines[node.lineno - 1] + node.col_offset  # type: ignore[attr-defined]
        if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Global | ast.Nonlocal):
            word = re.compile(rb"\b%b\b" % name.encode()).search(source, start)
            start = word.start() if word else start
        variable.offsets.append(start)
        variable.fixed |= (
            (name, home) not in owned
            or (name, home) == ("p", tree)
            or name in quoted
            or isinstance(home, ast.ClassDef)
            or isinstance(node, ast.alias)
            or (isinstance(node, ast.arg) and name in keywords)
            or not source.startswith(name.encode(), start)
        )
    # Code in a string can mean a variable of any scope.
    everywhere = {scope for variable in found.values() for scope in variable.scopes}
    return [*found.values(), *(Variable(name, True, everywhere) for name in sorted(quoted))]


def _mentions(node: ast.AST, path: _Scopes) -> Iterator[tuple[str, ast.AST, _Scopes, ast.AST | None]]:
    """Each name, its node, the scopes around it, and the scope in which it is being bound, if it is."""
    outside: list[ast.AST] = list(ast.iter_child_nodes(node))
    inside: list[ast.AST] = []
    match node:
        case ast.Name(id=name):
            yield name, node, path, None if isinstance(node.ctx, ast.Load) else path[-1]
        case ast.NamedExpr(target=target):
            yield target.id, target, path, next(s for s in path[::-1] if not isinstance(s, Comprehension))
            outside = [node.value]
        case ast.alias():
            yield node.asname or node.name.partition(".")[0], node, path, path[-1]
        case ast.Global(names=names) | ast.Nonlocal(names=names):
            yield from ((name, node, path, None) for name in names)
        case object(name=str(name)) | ast.MatchMapping(rest=str(name)):
            yield name, node, path, path[-1]
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef):
        inside = [*node.body] if isinstance(node.body, list) else [node.body]
        outside = [child for child in outside if child not in inside]
        if not isinstance(node, ast.ClassDef):
            arguments = (child for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg))
            yield from ((argument.arg, argument, (*path, node), node) for argument in arguments)
    elif isinstance(node, Comprehension):
        first = node.generators[0]
        outside, inside = [first.iter], [first.target, *first.ifs, *(child for child in outside if child is not first)]
    for child in outside:
        yield from _mentions(child, path)
    for child in inside:
        yield from _mentions(child, (*path, node))
