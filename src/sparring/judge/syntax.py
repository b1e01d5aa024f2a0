"""Questions about Python source that its syntax tree answers: what it defines, reads and imports."""

import ast
import symtable
import sys
import warnings

Inlined = ast.ListComp | ast.SetComp | ast.DictComp
"""The comprehensions that, from Python 3.12 on, run in the frame around them."""


def parse(source: str, python: tuple[int, int] | None = None) -> ast.Module:
    """Parse without warnings. Every way in which source can be unparsable raises `SyntaxError`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, feature_version=python)
    except SyntaxError as error:
        error.filename = None  # or its text would name "<unknown>"
        raise
    except (ValueError, RecursionError, MemoryError) as error:
        raise SyntaxError(str(error) or "too deeply nested") from None


def same_program(source: str, other: str) -> bool:
    """Whether the two differ in comments and layout at most."""
    try:  # a model's source can be slow to parse, so only one of a like size is
        return len(source) < 1000 + 4 * len(other) and ast.dump(parse(source)) == ast.dump(parse(other))
    except (SyntaxError, ValueError, RecursionError):
        return False


def top_level_functions(module: ast.Module) -> dict[str, ast.FunctionDef | ast.Lambda]:
    """The `def`s and named lambdas, by name. The last definition wins."""
    functions: dict[str, ast.FunctionDef | ast.Lambda] = {}
    for node in module.body:
        match node:
            case ast.FunctionDef(name=name):
                functions[name] = node
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=ast.Lambda() as function)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.Lambda() as function)
            ):
                functions[name] = function
    return functions


def bound_names(node: ast.AST) -> set[str]:
    """The names that `node` defines or assigns in its own scope, imports aside."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.Name(ctx=ast.Store()):
            return {node.id}
        case ast.Lambda() | ast.comprehension():
            return set()
    return set().union(*map(bound_names, ast.iter_child_nodes(node)))


def names_in(*roots: ast.AST) -> set[str]:
    """The names that the code reads and does not bind itself, in any of its scopes."""
    read, local = set(), set()
    for root in roots:
        for node in ast.walk(root):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                read.add(node.id)
            elif isinstance(node, ast.Name):
                local.add(node.id)
            elif isinstance(node, ast.arg):
                local.add(node.arg)
    return read - local


def symbols(node: ast.stmt) -> symtable.SymbolTable:
    """With a scope for each comprehension. `symtable` gives one only to a generator, and merges the others' names."""
    text = ast.unparse(node)
    if any(isinstance(child, Inlined) for child in ast.walk(node)):
        text = ast.unparse(_AsGenerators().visit(parse(text)))
    return symtable.symtable(text, "<answer>", "exec")


class _AsGenerators(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node, Inlined):
            return node
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        return ast.GeneratorExp(ast.Tuple(parts), node.generators)


def foreign_imports(module: ast.Module) -> list[str]:
    """What `module` imports from outside the standard library."""
    origins = [alias.name for node in ast.walk(module) if isinstance(node, ast.Import) for alias in node.names]
    origins += [node.module or "." for node in ast.walk(module) if isinstance(node, ast.ImportFrom)]
    return [origin for origin in origins if not _is_standard(origin)]


def import_statements(names: set[str], *modules: ast.Module) -> dict[str, str]:
    """A standard-library import for each of `names` that `modules` import, or that is itself a standard module."""
    found = {name: f"import {name}" for name in sorted(names & sys.stdlib_module_names)}
    for node in (node for module in modules for node in module.body):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            origin, prefix = (alias.name, "") if isinstance(node, ast.Import) else (node.module, f"from {node.module} ")
            if name in names and origin and _is_standard(origin):
                found[name] = f"{prefix}import {ast.unparse(alias)}"
    return found


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names
