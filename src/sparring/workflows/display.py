"""What a person sees. Only results go to standard output. Text from tasks and models is never markup."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic

from rich import box
from rich.console import Console
from rich.panel import Panel
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from sparring.rollout.driver import Episode
from sparring.runs.text import printable
from sparring.workflows.intervals import Estimate, is_rate
from sparring.workflows.scores import Scores, levels, means, measures, paired_changes

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def plain(text: str) -> Text:
    return Text(printable(text))


def say(text: str) -> None:
    console.print(plain(text), soft_wrap=True)


def label(name: str) -> str:
    return name.replace("_", " ").replace("/", ": ")


def number(name: str, value: float, sign: str = "") -> str:
    if isinstance(value, int):
        return f"{value:{sign},}"
    return f"{value:{sign}.1%}" if is_rate(name) else f"{value:{sign}.2f}"


def estimate(name: str, value: Estimate, sign: str = "") -> str:
    interval = " to ".join(number(name, end, sign) for end in value.interval or ())
    return f"{number(name, value.mean, sign)} ({interval})".removesuffix(" ()")


def describe(values: Mapping[str, float]) -> str:
    """On one line, and one more for each line-up."""
    lines: dict[str, list[str]] = {"": []}
    for name, value in values.items():
        lineup, slash, measure = name.rpartition("/")
        lines.setdefault(slash and f"\n  {label(lineup)}: ", []).append(f"{label(measure)} {number(name, value)}")
    return "".join(start + ", ".join(parts) for start, parts in lines.items())


@contextmanager
def progress(title: str, done: int, total: int) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """Yields a function to call after each step. A terminal gets a live bar, and a log file a line per step."""
    columns = (BarColumn(bar_width=10), TextColumn("{task.description}", markup=False))
    started = monotonic()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(f"{title} {done}/{total}", total=total, completed=done)

        def advance(step: int, values: Mapping[str, float]) -> None:
            left = timedelta(seconds=round((monotonic() - started) / (step - done) * (total - step)))
            line = f"{title} {step}/{total}, {left} left: {describe(values)}".removesuffix(": ")
            bar.update(task, completed=step, description=line)
            if not console.is_terminal:
                say(line)

        yield advance


def show_episode(step: int, episode: Episode) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim")
    grid.add_column(overflow="fold")
    for name, text in episode.outcome.shown.items():
        grid.add_row(plain(name), plain(text))
    numbers = {name: value for name, value in measures(episode).items() if name != "success_rate"}
    grid.add_row("score", plain(", ".join(f"{label(name)} {value:.4g}" for name, value in numbers.items())))
    title = plain(f"step {step}, task {episode.task.id}")
    console.print(Panel(grid, title=title, border_style="green" if episode.outcome.success else "red"))


def show_comparison(title: str, stages: Mapping[str, Scores], baselines: int = 1) -> None:
    """The stages side by side, and the last one's paired change from each of the first few."""
    *earlier, final = stages
    last, columns = stages[final], [means(stages[stage].values()) for stage in earlier]
    changes = {stage: paired_changes(stages[stage], last) for stage in earlier[:baselines]}
    rows = [
        [
            label(name),
            *(number(name, column[name]) if name in column else "" for column in columns),
            estimate(name, level),
            *(estimate(name, change[name], "+") if name in change else "" for change in changes.values()),
        ]
        for name, level in levels(last).items()
    ]
    headings = ["", *stages, *(f"change from {stage}" for stage in changes)]
    show_grid(f"{title}, {len(last)} tasks, with 95% intervals", headings, rows)


def show_passes(stages: Mapping[str, Scores]) -> None:
    for stage, scores in stages.items():
        rates = {name.replace("success_rate", "pass@1"): value for name, value in levels(scores).items()}
        say(
            f"{stage}: " + ", ".join(f"{n} {estimate(n, value)}" for n, value in rates.items() if n.startswith("pass@"))
        )


def show_grid(title: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(title=plain(title), box=box.SIMPLE_HEAD, collapse_padding=True)
    for place, heading in enumerate(headings):
        table.add_column(plain(heading), justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console.print(table)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A line for each row, with numbers to the right. Plain, as a table by rich takes a millisecond a row."""
    values = [list(row) for row in rows]
    lines = [list(headings), *([" ".join(cell(value).splitlines()) for value in row] for row in values)]
    for column in range(len(headings)):
        width = max(len(line[column]) for line in lines)
        pad = str.ljust if any(isinstance(row[column], str) for row in values) else str.rjust
        for line in lines:
            line[column] = pad(line[column], width)
    print(plain("\n".join("  ".join(line).rstrip() for line in lines)))


def cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.3f}".removesuffix(".000")
    return "" if value is None else str(value)
