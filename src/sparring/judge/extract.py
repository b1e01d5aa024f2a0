"""Finds the Python program in a model's answer, and the definitions in a program. Nothing here runs code."""

import ast
import builtins
import keyword
import re
import symtable
import sys
import textwrap
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from sparring.judge.syntax import parse, symbols

FENCE = "```python\n"
END_OF_DEFINITIONS = ("```", "\nprint(", "\nassert ", "\nif __name__", "\n# Test the", "\n# Example usage")
"""Where an answer that was opened with `FENCE` can be stopped."""

# Strings, escapes, comments and `inline code`: a fence or a bracket inside one means nothing.
_OPAQUE = "|".join(
    [
        *(rf"{q * 3}(?:[^{q}\\]|\\[\s\S]|{q}(?!{q}{q}))*+{q * 3}" for q in "'\""),
        *(rf"{q}(?:[^{q}\\\n]|\\.)*+{q}" for q in "'\""),
        r"\\[\s\S]|#.*|`[^`\n]++`(?!`)",
    ]
)
_FENCES = re.compile(
    r"(?P<fence>```++|^~~~++)(?: *+(?:(?P<python>(?i:i?py(?:thon)?3?)\b)|(?P<other>[\w+-]++(?= *+$))))?|" + _OPAQUE,
    re.MULTILINE,
)
_LAYOUT = re.compile(
    r"(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<margin>\n(?=[^\s#])(?!(?:else|elif|except|finally)\b))|" + _OPAQUE
)
_ENDS_STRAY_BRACKETS = re.compile(r"(?:def|class|import|from) |@\w|\w++ *+= *+lambda\b")
_DEFINITION = re.compile(r"^[ \t]*+(?:(?:def|class) ++(\w++) *+[(:]|(\w++) *+= *+lambda\b)", re.MULTILINE)
_MAX_PARSED = 50_000  # characters; the parser is quadratic on some input, such as a long f-string


@dataclass(frozen=True)
class _Block:
    text: str
    kind: str  # "python", "untagged", "other" (a fence in another language) or "unfenced"
    cut_off: bool = False


def extract_code(answer: str) -> str:
    """The answer's code, all blocks joined, without prose, output and top-level statements that do not parse.

    If no definition parses, the broken code comes back as it is, so that the verdict names its syntax error.
    """
    blocks = _code_blocks(list(_blocks(re.sub(r"\r\n?", "\n", answer).removeprefix("\ufeff"))))
    kept = [statement for block in blocks for statement in _valid_statements(block)]
    if kept and blocks[-1].cut_off and blocks[-1].text.rstrip().endswith(kept[-1]):
        *earlier, last = (_defined(statement)[:1] for statement in kept)
        if last and last in earlier:
            kept.pop()  # a repeat that ran out of tokens must not replace the complete version
    kept.sort(key=lambda statement: not statement.startswith("from __future__"))
    program = "\n".join(kept)
    written = "\n".join(block.text for block in blocks)
    return (program if kept and (_defined(program) or not _defined(written)) else written).strip()


def fenced_code(answer: str, cut_off: bool) -> str:
    """The code of an answer that was opened with `FENCE`."""
    return extract_code(FENCE + answer + ("" if cut_off else "\n```"))


def _blocks(answer: str) -> Iterator[_Block]:
    kind, start = "unfenced", 0
    for token in _FENCES.finditer(answer):
        if token["fence"]:
            yield _Block(answer[start : token.start()], kind)
            bare = "untagged" if kind == "unfenced" else "unfenced"
            kind, start = "python" if token["python"] else "other" if token["other"] else bare, token.end()
    yield _Block(answer[start:], kind, cut_off=kind != "unfenced")


def _code_blocks(blocks: Sequence[_Block]) -> list[_Block]:
    """The likeliest kind of block that defines something, or for a plain script the likeliest kind present."""
    untagged_is_output = any(block.kind == "python" for block in blocks)
    candidates = [
        [b for b in blocks if b.kind == "python" or (b.kind == "untagged" and _defined(b.text))]
        if untagged_is_output
        else [b for b in blocks if b.kind == "untagged"],
        [b for b in blocks if b.kind == "unfenced"],
        [b for b in blocks if b.kind == "other"],
    ]
    defining = [group for group in candidates if any(_defined(block.text) for block in group)]
    return next((group for group in defining + candidates if any(block.text.strip() for block in group)), [])


def _defined(text: str) -> list[str]:
    """The names that `text` seems to define, in order, whether or not it parses."""
    return [definition or assigned for definition, assigned in _DEFINITION.findall(text)]


def _valid_statements(block: _Block) -> Iterator[str]:
    text = block.text.lstrip("\n")
    if text.startswith((" ", "\t")):
        text = textwrap.dedent(text).lstrip()
    for statement in _top_level(text):
        module = _parse(statement)
        if module is None:
            lead, _, rest = statement.partition("\n")
            indented = textwrap.dedent(rest)  # Markdown's other code block: indented under a line of prose
            if not keyword.iskeyword(lead.partition(" ")[0]) and _defined(indented) and _parse(indented):
                yield indented
        elif block.kind == "python" or not any(map(_is_prose, module.body)):
            yield statement


def _top_level(text: str) -> Iterator[str]:
    """Cuts before each line that starts a statement. Unlike `tokenize`, this carries on through prose."""
    depth = start = 0
    decorator = text.startswith("@")
    for token in _LAYOUT.finditer(text):
        if token["open"]:
            depth += 1
        elif token["close"]:
            depth = max(0, depth - 1)
        elif token["margin"] and (depth == 0 or _ENDS_STRAY_BRACKETS.match(text, token.end())):
            if not decorator:
                yield text[start : token.start()]
                start = token.end()
            depth, decorator = 0, text.startswith("@", token.end())
    yield text[start:].rstrip()


def _is_prose(statement: ast.stmt) -> bool:
    """Lines such as "Explanation", "[1, 2]" and "Complexity: O(n)" happen to be valid Python."""
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.UnaryOp) or not any(isinstance(n, ast.Call) for n in ast.walk(statement))
    return isinstance(statement, ast.AnnAssign) and statement.value is None


def _parse(code: str) -> ast.Module | None:
    try:
        return parse(code) if len(code) <= _MAX_PARSED else None
    except SyntaxError:
        return None


def definitions(code: str, wanted: Collection[str] = ()) -> str:
    """The functions and classes in `code`, with only the top-level statements that they rely on.

    Demo calls, asserts, `input()` and a `__main__` guard go, wherever they stand. Constants, tables and the loops
    that fill them stay, as does whatever sets a `wanted` name. Code that does not parse or defines nothing comes back
    as it is.
    """
    module = _parse(code)
    if module is None or len(module.body) < 2:
        return code
    try:
        with warnings.catch_warnings(action="ignore"):
            kept = _relied_on(module.body, wanted)
        return ast.unparse(ast.Module(kept, [])) if 0 < len(kept) < len(module.body) else code
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # parsable, yet too deep or not compilable
        return code


@dataclass(frozen=True, eq=False)
class _Statement:
    """A top-level statement and what it does with global names."""

    node: ast.stmt
    defines: set[str]  # functions and classes
    uses: set[str]
    binds: set[str]
    changes: set[str]  # binds or mutates; for a function, once it is called
    calls: set[str]


def _relied_on(body: Sequence[ast.stmt], wanted: Collection[str]) -> list[ast.stmt]:
    statements = [_analyse(node) for node in body if not _is_check(node)]
    definers = [statement for statement in statements if statement.defines]
    if not definers:
        return []
    own = {name for statement in definers for name in statement.defines}
    users = Counter(name for statement in definers for name in statement.uses - own)
    # Such as a sieve() that fills a table for another function to read.
    initialisers = {name for s in definers if any(users[n] > 1 for n in s.changes) for name in s.defines}

    pending = list(definers)
    writers: defaultdict[str, list[_Statement]] = defaultdict(list)
    for statement in statements:
        if _is_setup(statement.node, own, initialisers) or any(n in statement.binds - own for n in wanted):
            pending.append(statement)
        elif not _is_demo(statement, own):
            for name in statement.changes:
                writers[name].append(statement)
    kept = set()
    while pending:
        statement = pending.pop()
        if statement.node not in kept:
            kept.add(statement.node)
            pending += [writer for name in statement.uses for writer in writers.pop(name, [])]
    return [node for node in body if node in kept]


def _analyse(node: ast.stmt) -> _Statement:
    top = symbols(node)
    uses, rebinds, scopes = set(top.get_identifiers()), set(), top.get_children()
    while scopes:
        scope = scopes.pop()
        uses.update(scope.get_globals() if isinstance(scope, symtable.Function) else scope.get_identifiers())
        scopes += scope.get_children()
    mutates, calls = set(), set()
    for child in ast.walk(node):
        match child:
            case ast.Global(names=names):
                rebinds.update(names)
            case ast.Call(func=ast.Name(id=name)):
                calls.add(name)
            case (
                ast.Expr(value=ast.Call(func=ast.Attribute(value=target)))
                | ast.Expr(value=ast.Call(func=ast.Name(id="heapify" | "heappush" | "setattr"), args=[target, *_]))
                | ast.Subscript(value=target, ctx=ast.Store())
                | ast.Attribute(value=target, ctx=ast.Store())
            ):
                while isinstance(target, ast.Subscript | ast.Attribute):
                    target = target.value
                if isinstance(target, ast.Name):
                    mutates.add(target.id)
    binds = {symbol.get_name() for symbol in top.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    return _Statement(node, _defines(node), uses, binds, binds | rebinds | (mutates & uses), calls)


def _defines(node: ast.AST) -> set[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Assign(targets=[ast.Name(id=name), *_], value=ast.Lambda()):
            return {name}
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.Lambda()):
            return {name}
        case ast.If() | ast.Try() | ast.ExceptHandler():
            return {name for child in ast.iter_child_nodes(node) for name in _defines(child)}
    return set()


def _is_check(node: ast.stmt) -> bool:
    match node:
        case ast.Assert() | ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            return True
    return False


def _is_setup(node: ast.stmt, own: set[str], initialisers: set[str]) -> bool:
    """Whether a statement matters even though no definition uses a name that it sets."""
    match node:
        case ast.Import(names=aliases):
            return all(alias.name.partition(".")[0] in sys.stdlib_module_names for alias in aliases)
        case ast.ImportFrom(module=str(module), names=[first, *_]):
            return first.name == "*" or module.partition(".")[0] in sys.stdlib_module_names
        case ast.Assign(value=ast.Name(id=name) | ast.Call(func=ast.Name(id="partial"), args=[ast.Name(id=name), *_])):
            return name in own
        case ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name))):
            return name == "setrecursionlimit" or name in initialisers
    return False


def _is_demo(statement: _Statement, own: set[str]) -> bool:
    """Whether a statement must go even though it sets a name that a definition uses."""
    if isinstance(statement.node, ast.Import | ast.ImportFrom):
        return bool(statement.binds & own)  # from solution import f
    shadows_builtin = any(hasattr(builtins, name) for name in statement.binds) and statement.calls & own
    return bool("input" in statement.calls or statement.binds & statement.calls & own or shadows_builtin)
