"""Programs that inflate and `exec` themselves: writing the shortest, and reading one without running it."""

import ast
import random
import re
import zlib
from collections import Counter
from contextlib import suppress
from importlib.util import decode_source

import zopfli.zlib  # type: ignore[import-untyped]

from sparring.judge.shrink.names import LETTERS, Template
from sparring.judge.syntax import parse

MAX_BYTES = 1 << 16
"""Larger programs are left alone. Whatever became of them, they would hardly score more than the minimum."""


def literal(data: bytes) -> bytes:
    """The shortest string literal whose value is `data` when the file is read as Latin-1."""
    # A backslash stands for itself unless what follows it would make an escape.
    data = re.sub(rb"""\\(?=[\0\r\n\\'"abfnrtvxNuU0-7]|\Z)""", rb"\\\\", data)
    data = re.sub(rb"\0(?=[0-7])", rb"\\000", data).replace(b"\0", rb"\0").replace(b"\r", rb"\r")
    forms = []
    for quote in (b"'", b'"'):
        forms.append(quote + data.replace(b"\n", rb"\n").replace(quote, b"\\" + quote) + quote)
        forms.append(quote * 3 + re.sub(rb"%b(?=%b|\Z)" % (quote, quote * 2), rb"\\" + quote, data) + quote * 3)
    return min(forms, key=len)


def pack(text: str, iterations: int = 0) -> bytes:
    """With zopfli for that many `iterations`, or else with zlib, which is a hundred times faster."""
    modules = b"zlib"
    if imports := re.match(r"import ([\w,]+)[\n;]", text):  # beside zlib, a module costs only its name
        modules, text = modules + b"," + imports[1].encode(), text[imports.end() :]
    data = text.encode()
    stream = zopfli.zlib.compress(data, numiterations=iterations) if iterations else zlib.compress(data, 9)
    # A raw stream saves six bytes of header and checksum, and its window size costs three. The window matters only
    # once the output outgrows the first buffer that `decompress` takes.
    window = -9 if len(data) < zlib.DEF_BUF_SIZE else -15
    return b"#coding:L1\nimport %b\nexec(zlib.decompress(bytes(%b,'L1'),%d))" % (modules, literal(stream[2:-4]), window)


def pack_renamed(template: Template, effort: int) -> bytes:
    """Search for the names under which the program packs best: widely with zlib, then among the best with zopfli."""
    variables, generator = template.variables, random.Random(0)
    free = [number for number, variable in enumerate(variables) if not variable.fixed]
    counts = Counter("".join(template.pieces))  # letters that keywords already use have the shortest codes
    alphabet = "".join(sorted(LETTERS, key=lambda letter: -counts[letter]))
    popular = [letter for letter in alphabet for _ in range(counts[letter])] + list(alphabet[:30])
    sizes: dict[str, int] = {}

    def size(names: list[str]) -> int:
        if (text := template.fill(names)) not in sizes:
            sizes[text] = len(zlib.compress(text.encode(), 9))
        return sizes[text]

    def clashes(names: list[str], number: int) -> bool:
        sharing = (other for other, name in enumerate(names) if name == names[number] and other != number)
        return any(not variables[other].scopes.isdisjoint(variables[number].scopes) for other in sharing)

    names = min([variable.name for variable in variables], template.short_names(alphabet, share=True), key=size)
    current = size(names)
    for _ in range(effort * min(100 * len(free), 4_000_000 // len(template.fill(names)))):
        chosen, letter = generator.choice(free), generator.choice(popular)
        trial = [*names[:chosen], letter, *names[chosen + 1 :]]
        if clashes(trial, chosen) or generator.random() < 0.2:
            swap = {names[chosen]: letter, letter: names[chosen]}
            trial = [name if each.fixed else swap.get(name, name) for name, each in zip(names, variables, strict=True)]
            if any(each.fixed and each.name in swap and clashes(trial, n) for n, each in enumerate(variables)):
                continue
        if (new := size(trial)) <= current + (generator.random() < 0.02):  # now and then uphill, to leave a dip
            names, current = trial, new
    # Equal sizes are worth trying, for they differ in the escapes that they need.
    best = sorted(sizes, key=sizes.__getitem__)[: 40 * effort]
    best.sort(key=lambda text: len(pack(text)))
    finalists = [template.fill([each.name for each in variables]), *best[: 6 * effort]]
    return min((pack(text, iterations) for text in finalists for iterations in (0, 15)), key=len)


def unpack(source: bytes) -> str:
    """The text of a program, or of the one that it packs. Raises `SyntaxError` or `ValueError` if it has none."""
    text = decode_source(source)
    match parse(text).body:
        case [*head, ast.Expr(ast.Call(ast.Name("exec"), [packed]))] if "decompress" in text:
            imports = [alias for node in head if isinstance(node, ast.Import) for alias in node.names]
            kept = ",".join(ast.unparse(alias) for alias in imports if alias.name != "zlib")
            values = [node.value for node in ast.walk(packed) if isinstance(node, ast.Constant)]
            streams = [value.encode("latin-1") if isinstance(value, str) else value for value in values]
            stream = max((each for each in streams if isinstance(each, bytes)), key=len)
            for window in (15, -15):
                with suppress(zlib.error):
                    inflater = zlib.decompressobj(window)
                    if (data := inflater.decompress(stream, MAX_BYTES)) and inflater.eof:
                        return (kept and f"import {kept}\n") + decode_source(data)
    return text
