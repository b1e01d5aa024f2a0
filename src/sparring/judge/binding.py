"""Find the entry function of a program that was written without knowing what the tests call it.

The rule reads only the source and names one candidate, so a program gains nothing by offering several.
"""

import ast

from sparring.judge.syntax import names_in, parse, top_level_functions

_Function = ast.FunctionDef | ast.Lambda


def find_entry(code: str, entry: str) -> str:
    """`entry` if the program defines it, else the last top-level function that no other function uses.

    Functions without parameters count only if there are no others, and demos only after those.
    Without any candidate the answer is `entry`, and running the program reports what is wrong.
    """
    try:
        module = parse(code)
    except SyntaxError:
        return entry
    functions = top_level_functions(module)
    if entry in functions or any(isinstance(node, ast.ClassDef) and node.name == entry for node in module.body):
        return entry
    if len(functions) < 2:
        return next(iter(functions), entry)
    proper = [name for name, node in functions.items() if not _is_demo(name, node)]
    candidates = [name for name in proper if _has_parameters(functions[name])] or proper or list(functions)
    used = {other for name in candidates for other in names_in(functions[name]) if other != name}
    roots = [name for name in candidates if name not in used]
    return (roots or candidates)[-1]


def bound(code: str, entry: str) -> str:
    """The program with its entry function also under the name that the tests call."""
    name = find_entry(code, entry)
    return code if name == entry else f"{code}\n{entry} = {name}"


def _is_demo(name: str, function: _Function) -> bool:
    """`main` or `test...`, unless it takes parameters and returns something."""
    returns = any(isinstance(n, ast.Lambda) or (isinstance(n, ast.Return) and n.value) for n in ast.walk(function))
    return (name == "main" or name.startswith("test")) and not (returns and _has_parameters(function))


def _has_parameters(function: _Function) -> bool:
    return any(isinstance(node, ast.arg) for node in ast.iter_child_nodes(function.args))
