"""What passes on a later Python, and may fail on the contest's."""

import ast

from sparring.judge.syntax import Inlined, names_in, parse

_READ_THEIR_SCOPE = {"eval", "exec", "locals", "vars"}


def hazards(text: str) -> int:
    """Counts the comprehensions that may look into their scope, which in 3.11 lacks the function's variables."""
    if not any(name in text for name in _READ_THEIR_SCOPE):
        return 0
    try:
        nodes = list(ast.walk(parse(text)))
    except SyntaxError:  # the judge refuses it
        return 0
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    aliased = any(isinstance(node, ast.Name) and node.id in _READ_THEIR_SCOPE and node not in called for node in nodes)
    return sum(aliased or bool(names_in(node) & _READ_THEIR_SCOPE) for node in nodes if isinstance(node, Inlined))
