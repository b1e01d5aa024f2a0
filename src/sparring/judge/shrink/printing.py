"""From source to a syntax tree and back to the least text. Nothing here changes what a program does."""

import ast
import re
import warnings
from contextlib import suppress

from python_minifier import UnstableMinification, minify
from python_minifier.module_printer import ModulePrinter
from python_minifier.token_printer import TokenTypes

from sparring.judge.syntax import names_in, parse
from sparring.sandbox.interpreter import CONTEST_PYTHON

_OPTIONAL = re.compile(r"(?<=\d) (?=[a-z])|(?<=[a-z]) (?=\.)|(?:(?<![\w)\]])|(?<=in|if|or)|(?<=return))\(")
_MAX_TIGHTENINGS = 200
"""Each one parses the whole program."""


def load(text: str) -> ast.Module:
    """Parse, and note on each string and f-string how the author spelled it."""
    tree, lines = parse(text), text.encode().splitlines(keepends=True)
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr | ast.Constant):
            *before, last = lines[node.lineno - 1 : node.end_lineno] or [b""]
            spelling = b"".join([*before, last[: node.end_col_offset]])[node.col_offset :].decode(errors="replace")
            vars(node)["spelling"] = f"({spelling})" if before else spelling
    return tree


class _Printer(ModulePrinter):
    def visit_JoinedStr(self, node: ast.JoinedStr) -> None:
        # The library's own way calls `eval`, takes exponential time, and on 3.12 nests quotes as 3.11 forbids.
        self._literal(vars(node)["spelling"])

    def visit_Str(self, node: ast.Constant) -> None:
        self._literal(min(repr(node.value), vars(node).get("spelling") or repr(node.value), key=len))

    visit_Bytes = visit_Str

    def _literal(self, text: str) -> None:
        if text[0].isalpha():  # a prefix needs a space after a keyword
            self.printer.fstring(text)  # type: ignore[no-untyped-call]
        else:
            self.printer.append(text, TokenTypes.NonNumberLiteral)  # type: ignore[no-untyped-call]


def render(tree: ast.Module) -> str:
    text: str = _Printer()(tree)  # type: ignore[no-untyped-call]
    return re.sub(r"(?m)^\t+", lambda tabs: " " * len(tabs[0]), text)  # one symbol fewer to compress


def minified(text: str) -> str:
    """The best that python-minifier alone makes of `text`, as far as it can be trusted with a stranger's program."""
    nodes = list(ast.walk(parse(text)))
    fields = (ast.unparse(node.value) for node in nodes if isinstance(node, ast.FormattedValue))
    if any("'" in field or '"' in field for field in fields):  # it would `eval` each way to quote them
        return text
    # Folding evaluates arithmetic on number literals, which only these two operators can make expensive.
    powers = [node for node in nodes if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow | ast.LShift)]
    results = [text]
    for hoist in (True, False):
        with suppress(UnstableMinification), warnings.catch_warnings(action="ignore"):
            results.append(
                minify(
                    text,
                    remove_annotations=True,
                    remove_literal_statements=True,
                    hoist_literals=hoist,
                    rename_globals=True,
                    preserve_globals=["p"],
                    preserve_shebang=False,
                    remove_asserts=True,
                    remove_debug=True,
                    constant_folding=all(names_in(power) for power in powers),
                )
            )
    return min(results, key=len)


def tighten(text: str) -> str:
    """Drop the spaces and brackets without which the text still parses to the same tree, as in `1if` or `in-1,1:`."""
    meaning = ast.dump(parse(text))
    for found in reversed(list(_OPTIONAL.finditer(text))[:_MAX_TIGHTENINGS]):
        start = found.start()
        head, tail = text[:start], text[start + 1 :]
        if found[0] == "(":
            inside, tail = _split_at_closing(tail)
            head = _joined(head, inside)
        shorter = _joined(head, tail) if found[0] == "(" else head + tail
        with suppress(SyntaxError):
            if len(shorter) <= len(text) and ast.dump(parse(shorter, CONTEST_PYTHON)) == meaning:
                text = shorter
    return text


def _split_at_closing(text: str) -> tuple[str, str]:
    depth = 0
    for bracket in re.finditer(r"[()]", text):
        depth += 1 if bracket[0] == "(" else -1
        if depth < 0:
            return text[: bracket.start()], text[bracket.end() :]
    return text, ""


def _joined(left: str, right: str) -> str:
    return f"{left} {right}" if re.fullmatch(r"[^\W\d]\w", left[-1:] + right[:1]) else left + right
