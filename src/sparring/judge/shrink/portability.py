"""What passes on a later Python, and may fail on the contest's."""

import ast

from sparring.judge.syntax import names_in, parse

_READ_THEIR_SCOPE = {"eval", "exec", "locals", "vars"}


def hazards(text: str) -> int:
    """Counts the comprehensions that look into their scope, which only from 3.12 on holds the function's variables."""
    if not any(name in text for name in _READ_THEIR_SCOPE):
        return 0
    try:
        nodes = ast.walk(parse(text))
    except SyntaxError:  # the judge refuses it
        return 0
    inlined = (node for node in nodes if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp))
    return sum(bool(names_in(node) & _READ_THEIR_SCOPE) for node in inlined)
