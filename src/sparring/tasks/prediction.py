"""Tasks of the prediction game: topics for the writer, and fixed sets of programs that measure the predictor."""

import os
from dataclasses import astuple, dataclass
from importlib import resources
from itertools import product, zip_longest
from pathlib import Path

from sparring.errors import UsageError, require
from sparring.judge.printout import visible
from sparring.judge.syntax import parse
from sparring.paths import home_expanded
from sparring.tasks.rows import Row, by_id, parse_rows, read_rows
from sparring.tasks.splits import SplitName, Splits, named_splits, sha256, split_by_seed

CRUXEVAL, CRUXEVAL_FILE = "cruxeval-org/cruxeval", "test.jsonl"

FEATURES = """a for loop, a while loop, nested loops, slicing, a dictionary, a set, a tuple, a list comprehension,
recursion, a lambda, sorting, zip, enumerate, integer division, remainders, bitwise operators, string methods,
f-strings, split and join, min and max, sum, a generator, a class, default arguments, try and except, unpacking,
boolean operators, comparisons, range with a step, list methods, map, filter, rounding, ord and chr, a nested list,
a closure, if and else, negative indices, a stack, counting"""
SUBJECTS = """fruit, animals, colours, cities, planets, coins, grades, ages, prices, scores, words, letters, digits,
primes, squares, weights, distances, temperatures, books, trains, rivers, tools, stairs, tiles, votes"""


@dataclass(frozen=True)
class Topic:
    id: str
    feature: str
    subject: str


@dataclass(frozen=True)
class Quiz:
    id: str
    code: str
    output: str


def load_prediction_tasks(source: str, seed: int) -> Splits[Topic | Quiz]:
    """`source` names the fixed set, which never trains: `starter`, `cruxeval` or a file. The topics are built in."""
    pairs = product(*([words.strip() for words in text.split(",")] for text in (FEATURES, SUBJECTS)))
    topics = [Topic(f"{subject} with {feature}", feature, subject) for feature, subject in pairs]
    assignment = split_by_seed([topic.id for topic in topics], seed)
    topics.sort(key=lambda topic: sha256(topic.id))  # so that the first few are of many features
    rows = by_id(_read(source), "id")
    quizzes = {i: _quiz(i, rows[i]) for i in sorted(rows, key=lambda i: (len(i), i))}
    named = named_splits(rows) or {}
    if trained := [i for i, name in named.items() if name == "train"]:
        raise rows[trained[0]].error("a fixed set never trains, so 'split' must be validation or test")

    def split(name: SplitName) -> tuple[Topic | Quiz, ...]:
        """Of both kinds in turn, so that a limit keeps some of each."""
        own = [topic for topic in topics if assignment[topic.id] == name]
        fixed = [quiz for i, quiz in quizzes.items() if name != "train" and named.get(i, name) == name]
        return tuple(task for pair in zip_longest(own, fixed) for task in pair if task)

    splits = split("train"), split("validation"), split("test")
    notes = () if named else (f"{source} names no splits: validation and test both hold all {len(rows)} programs",)
    digest = sha256([[astuple(task) for task in tasks] for tasks in splits])
    return Splits(*splits, digest, notes, pinned=frozenset(quiz.id for quiz in quizzes.values()))


def _quiz(name: str, row: Row) -> Quiz:
    """In CRUXEval's form, `code` defines `f`, `input` is its arguments, and `output` its result as Python."""
    code = row.text("code").strip("\n")
    if row.fields.get("input") is not None:
        code += f"\nprint(repr(f({row.text('input', optional=True)})))"
    try:
        parse(code)
    except SyntaxError as error:
        raise row.error(f"the program is not valid Python: {error}") from None
    return Quiz(f"quiz/{name}", code, visible(row.text("output")))


def _read(source: str) -> list[Row]:
    if source == "starter":
        return parse_rows((resources.files("sparring.tasks") / "starter_quiz.jsonl").read_bytes(), source)
    path = _download() if source == "cruxeval" else home_expanded(source)
    require(os.path.lexists(path), f"{source}: no such file, nor a built-in set (starter, cruxeval)")
    return read_rows(path)


def _download() -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache  # slow to import

    cached = try_to_load_from_cache(CRUXEVAL, CRUXEVAL_FILE, repo_type="dataset")  # a run's tasks must not change
    try:
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(CRUXEVAL, CRUXEVAL_FILE, repo_type="dataset")
        )
    except OSError as error:
        raise UsageError(
            f"could not download CRUXEval: {str(error).strip().splitlines()[0]}\n"
            f"Get {CRUXEVAL_FILE} of the Hugging Face data set {CRUXEVAL} another way, and pass its path to --tasks."
        ) from None
