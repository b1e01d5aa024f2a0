"""The rules of the starter set: each as a function, as a plain expression and as a golfed one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sparring.judge.pairs import Grid


@dataclass(frozen=True)
class Rule:
    """In the expressions, `G` stands for the input grid."""

    family: str
    apply: Callable[[Grid], Grid]
    plain: str
    golfed: str
    colour: int | None = None
    """A colour without which a grid would not show the rule."""

    def references(self) -> tuple[str, str]:
        plain, golfed = (expression.replace("G", "g") for expression in (self.plain, self.golfed))
        return f"def p(g):\n    return {plain}", f"p=lambda g:{golfed}"

    def after(self, first: "Rule") -> "Rule":
        """Both rules in turn. `first` must be a slice, which needs no brackets around it."""
        return replace(
            self,
            family="composition",
            apply=lambda g: self.apply(first.apply(g)),
            plain=self.plain.replace("G", first.plain),
            golfed=self.golfed.replace("G", first.golfed),
        )


def _sliced(family: str, apply: Callable[[Grid], Grid], expression: str) -> Rule:
    return Rule(family, apply, expression, expression)


def _by_row(family: str, apply: Callable[[list[int]], list[int]], plain: str, golfed: str) -> Rule:
    return Rule(family, lambda g: [*map(apply, g)], f"[{plain} for row in G]", f"[{_joined(golfed)}for r in G]")


def _by_cell(apply: Callable[[int], int], plain: str, golfed: str, colour: int | None = None) -> Rule:
    plain, golfed = f"[{plain} for x in row]", f"[{_joined(golfed)}for x in r]"
    return replace(_by_row("recolouring", lambda row: [*map(apply, row)], plain, golfed), colour=colour)


def _joined(expression: str) -> str:
    """Ready for a keyword to follow."""
    return expression if expression[-1] in ")]" else expression + " "


def _transposed(grid: Grid) -> Grid:
    return [list(column) for column in zip(*grid, strict=True)]


def rules(a: int, b: int) -> tuple[Rule, ...]:
    """Every rule, with the recolourings for two different colours `a` and `b` from 1 to 9."""
    mirror = _by_row("flip", lambda row: row[::-1], "row[::-1]", "r[::-1]")
    upside_down = _sliced("flip", lambda g: g[::-1], "G[::-1]")
    transpose = Rule("rotation", _transposed, "list(zip(*G))", "[*zip(*G)]")
    substitute = _by_cell(lambda x: b if x == a else x, f"{b} if x == {a} else x", f"[x,{b}][x=={a}]", a)
    without_top = _sliced("crop", lambda g: g[1:], "G[1:]")
    without_bottom = _sliced("crop", lambda g: g[:-1], "G[:-1]")
    without_left = _by_row("crop", lambda row: row[1:], "row[1:]", "r[1:]")
    top = _sliced("crop", lambda g: g[:1], "G[:1]")
    side_by_side = _by_row("tiling", lambda row: row + row, "row + row", "r*2")
    return (
        mirror,
        upside_down,
        transpose,
        replace(transpose.after(upside_down), family="rotation"),
        replace(mirror.after(upside_down), family="rotation"),
        Rule("rotation", lambda g: _transposed(g)[::-1], "list(zip(*G))[::-1]", "[*zip(*G)][::-1]"),
        substitute,
        _by_cell(lambda x: x if x == a else 0, f"x if x == {a} else 0", f"x*(x=={a})", a),
        _by_cell(lambda x: b if x else 0, f"{b} if x else 0", f"{b}*(x>0)", 0),
        top,
        _sliced("crop", lambda g: g[-1:], "G[-1:]"),
        without_top,
        without_bottom,
        without_left,
        _by_row("crop", lambda row: row[:1], "row[:1]", "r[:1]"),
        _by_row("crop", lambda row: row[-1:], "row[-1:]", "r[-1:]"),
        side_by_side,
        Rule("tiling", lambda g: g + g, "G + G", "G*2"),
        Rule("tiling", lambda g: g + g[::-1], "G + G[::-1]", "G+G[::-1]"),
        _by_row("tiling", lambda row: row + row[::-1], "row + row[::-1]", "r+r[::-1]"),
        Rule(
            "scaling",
            lambda g: [row for row in g for _ in range(2)],
            "[row for row in G for _ in range(2)]",
            "sum(zip(G,G),())",
        ),
        _by_row(
            "scaling",
            lambda row: [x for x in row for _ in range(2)],
            "[x for x in row for _ in range(2)]",
            "sum(zip(r,r),())",
        ),
        mirror.after(without_top),
        mirror.after(top),
        transpose.after(without_bottom),
        without_left.after(upside_down),
        side_by_side.after(upside_down),
        substitute.after(upside_down),
    )
