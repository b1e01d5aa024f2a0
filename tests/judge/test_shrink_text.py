"""The parts of shrinking that need no sandbox."""

import ast
import warnings
import zlib

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sparring.judge.shrink.names import Template, rename
from sparring.judge.shrink.packing import MAX_BYTES, literal, pack, pack_renamed, unpack
from sparring.judge.shrink.printing import load, minified, render, tighten

AWKWARD = st.lists(st.sampled_from([bytes([byte]) for byte in b"\0\r\n\\'\"078nxN\xe9\x0c "])).map(b"".join)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(AWKWARD | st.binary())
@example(b"\n\n\n\n\n\n''''\"\"\"\"\\'")
@example(b'\n\n\n\n\n\n"""""\\\'\'')
def test_python_reads_a_literal_back_as_the_same_bytes(data):
    with warnings.catch_warnings(action="ignore"):
        [statement] = ast.parse(b"#coding:L1\n" + literal(data)).body
    assert statement.value.value.encode("latin-1") == data


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"a'b", b'"a\'b"'),
        (b"\\d\xff", b"'\\d\xff'"),
        (b"\x008\x007", rb"'\08\0007'"),
        (b"\n" * 5, b"'''\n\n\n\n\n'''"),
    ],
)
def test_a_literal_escapes_only_what_it_must(data, expected):
    assert literal(data) == expected


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.sampled_from(["", "import re,math\n"]), st.text(), st.sampled_from([0, 2]))
def test_unpacking_undoes_packing(imports, text, iterations):
    program = f"{imports}p={text!r}"
    assert unpack(pack(program, iterations)) == program


def test_imports_move_out_of_the_stream():
    assert pack("import re\np=re.sub").startswith(b"#coding:L1\nimport zlib,re\n")


def test_a_stream_with_a_header_is_unpacked_unless_it_is_a_bomb():
    def packed(data):
        return f"from zlib import*\nexec(decompress({zlib.compress(data)!r}))"

    assert unpack(packed(b"p=list").encode()) == "p=list"
    bomb = packed(b"#" * (MAX_BYTES + 1))
    assert unpack(bomb.encode()) == bomb


def test_the_search_for_names_packs_better_and_repeats_itself():
    text = "def p(G):\n" + "".join(
        f" {a}=[[{b}+{c}[0]for {b} in {c}]for {c} in G if len({c})>{n}];G={a}\n"
        for n, (a, b, c) in enumerate(["ABC", "DEF", "HIJ", "KLM"])
    )
    found = pack_renamed(Template(text), effort=1)
    assert len(found) < len(pack(text, iterations=15)) - 10
    assert found == pack_renamed(Template(text), effort=1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("for (a, b) in ((1, 2), (3, 4)):\n    x = 1 if a else 0 or b", "for a,b in(1,2),(3,4):x=1if a else 0 or b"),
        ("x = y[(a := 1)] * (b + 1)", "x=y[a:=1]*(b+1)"),
        (r"x = r'\d\d\d' + '(1 if)'", r"x=r'\d\d\d'+'(1 if)'"),
        ("""x = f"{y['a']}" """, """x=f"{y['a']}\""""),
    ],
)
def test_printing_keeps_only_what_the_meaning_needs(text, expected):
    assert tighten(render(load(text))) == expected


def test_names_that_others_depend_on_stay():
    text = "import math\ndef p(grid,size=1):\n depth=math.e;return p(grid,size=eval('depth'))"
    assert rename(text) == text.replace("grid", "a")


def test_the_minifier_folds_small_arithmetic_only():
    assert minified("p = 100 + 100") == "p=200"
    assert minified("p = (1 << 1) + (1 << 9999999999)") == "p=(1<<1)+(1<<9999999999)"
