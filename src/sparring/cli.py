"""The `sparring` command. It parses arguments, calls the Python API and prints the rows that come back."""

# From Python 3.15 on, a command loads only those that it uses.
__lazy_modules__ = [
    "importlib.metadata",
    "sparring.config",
    "sparring.judge.golf",
    "sparring.workflows",
    "sparring.workflows.display",
    "sparring.workflows.shrinking",
    "sparring.workflows.solving",
]

import json
import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import version
from itertools import islice
from typing import Any

from sparring import api
from sparring.config import Configuration, sandbox_settings
from sparring.errors import RankLost, UsageError, listing, require
from sparring.games import BUILT_IN
from sparring.judge.golf import CONTEST
from sparring.ranks import launched
from sparring.sandbox import SandboxError, SandboxSettings
from sparring.workflows import doctor, golf_judging, python_judging
from sparring.workflows.display import say
from sparring.workflows.shrinking import show_savings
from sparring.workflows.solving import show_submission

Row = dict[str, Any]

GRID_TASKS = "starter, the contest's zip, or a folder of task files"
SANDBOX_HELP = (
    "The sandbox's settings are --sandbox.cpu_seconds, --sandbox.memory_mb, --sandbox.output_kb, --sandbox.workers, "
    "--sandbox.landlock and --sandbox.python."
)


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("sparring", description="Reinforcement learning for code models.")
    parser.add_argument("--version", action="store_true", help="show the version")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(group: Any, name: str, act: Callable[[Namespace], object], help: str, **options: Any) -> Any:
        """A command with an `epilog` takes settings, which come to `act` unparsed, as `flags`."""
        sub = group.add_parser(name, help=help, description=help, allow_abbrev=False, **options)
        sub.set_defaults(act=act, parser=sub)
        return sub

    def json_flag(sub: ArgumentParser) -> None:
        sub.add_argument("--json", action="store_true", help="print JSON Lines on standard output")

    def checkpoint_flag(sub: ArgumentParser) -> None:
        sub.add_argument("--checkpoint", default="best", metavar="WHICH", help="best (default), last, or a step")

    def layer_flags(sub: ArgumentParser) -> None:
        sub.add_argument("--preset", metavar="NAME", help="settings that ship with the game, such as demo")
        sub.add_argument("--config", metavar="FILE", help="settings in YAML")

    sub = command(
        commands,
        "train",
        train,
        "train a model on a game",
        usage="sparring train GAME [--preset NAME] [--config FILE] [--out DIR] [--section.option VALUE ...]",
        epilog="`sparring train GAME --help` lists every setting, such as --model, --tasks, --steps and --seed.",
        add_help=False,
    )
    sub.add_argument("game", nargs="?", metavar="GAME", help=f"{', '.join(BUILT_IN)}, or your own as file.py:Class")
    layer_flags(sub)
    sub.add_argument("--out", metavar="DIR", help="the run folder (default: runs/GAME-DATE-TIME)")
    sub.add_argument("-h", "--help", action="store_true", help="show this help")

    sub = command(commands, "resume", resume, "continue a run from its last checkpoint")
    sub.add_argument("run", metavar="RUN", help="the run folder")
    sub.add_argument("--steps", type=int, metavar="N", help="the total to stop at (default: the run's own)")

    epilog = "It takes the settings of `sparring train`, such as --tasks, --model and --seats.decoder.model."
    sub = command(commands, "fetch", fetch, "download models and tasks, to train without a network", epilog=epilog)
    sub.add_argument("source", metavar="GAME|RUN", help="a game, or a run folder")
    layer_flags(sub)

    sub = command(commands, "eval", evaluate, "measure a model, or compare a run with its start", epilog=epilog)
    sub.add_argument("run", metavar="GAME|RUN", help="a game, for an untrained model, or a run folder")
    sub.add_argument("--split", default="validation", metavar="NAME", help="train, validation (default) or test")
    sub.add_argument("--limit", type=int, metavar="N", help="use only the first N tasks")
    sub.add_argument("--samples", type=int, default=1, metavar="N", help="for pass@k (default: 1, greedy)")
    checkpoint_flag(sub)
    sub.add_argument("--against", metavar="RUN", help="also compare with this run")
    sub.add_argument("--controls", choices=["true", "false"], default="true", help="play compress's control messages")
    sub.add_argument("--out", metavar="DIR", help="write results per task, episodes and samples there")
    layer_flags(sub)
    json_flag(sub)

    sub = command(commands, "export", export, "write a run's model for use without Sparring")
    sub.add_argument("run", metavar="RUN", help="the run folder")
    sub.add_argument("--out", required=True, metavar="DIR", help="a new folder")
    sub.add_argument("--merge", action="store_true", help="write a whole model, and not a PEFT adapter")
    checkpoint_flag(sub)

    sub = command(commands, "serve", serve, "offer a run's model and game over HTTP, on loopback")
    sub.add_argument("run", metavar="RUN", help="the run folder")
    sub.add_argument("--port", type=int, default=8000, metavar="N", help="default: %(default)s")
    sub.add_argument("--rate", type=int, default=600, metavar="N", help="requests a minute (default: %(default)s)")
    checkpoint_flag(sub)

    sub = command(commands, "report", report, "write an HTML page on one run, or comparing several")
    sub.add_argument("runs", nargs="+", metavar="RUN", help="run folders")
    sub.add_argument("--out", metavar="FILE.html", help="default: RUN/report.html, or report.html for several runs")

    epilog = "It takes the settings of `sparring train`, for every run."
    sub = command(commands, "sweep", sweep, "run a study, or continue one", epilog=epilog)
    sub.add_argument("study", metavar="FILE.yaml", help="a game with a grid or variants, and seeds")
    sub.add_argument("--out", metavar="DIR", help="the study's folder (default: runs/FILE)")
    sub.add_argument("--jobs", type=int, metavar="N", help="runs at once (default: one for each GPU, or 8 cores)")
    json_flag(sub)

    judges = commands.add_parser("judge", help="judge solutions in the sandbox").add_subparsers(required=True)
    sub = command(judges, "python", judge_python, "test Python solutions against asserts", epilog=SANDBOX_HELP)
    sub.add_argument("samples", metavar="SAMPLES.jsonl", help="a task_id and a solution on each line")
    sub.add_argument("--tasks", required=True, metavar="NAME|PATH", help="starter, mbpp, mbpp-sanitized or a file")
    json_flag(sub)

    def golf_arguments(sub: ArgumentParser) -> None:
        sub.add_argument("solutions", metavar="FOLDER|ZIP", help="programs named after their tasks, as task001.py")
        sub.add_argument("--tasks", required=True, metavar="NAME|PATH", help=GRID_TASKS)
        json_flag(sub)

    sub = command(judges, "golf", judge_golf, "score programs as the contest does", epilog=SANDBOX_HELP)
    golf_arguments(sub)
    sub.add_argument("--best-known", metavar="CSV", help="also show the gap to this table's best_bytes")
    sub.add_argument("--store", metavar="FILE", help="also import the programs into this solution store")

    sub = command(commands, "shrink", shrink, "shorten right golf programs", epilog=SANDBOX_HELP)
    golf_arguments(sub)
    sub.add_argument("--out", default="submission.zip", metavar="ZIP", help="default: %(default)s")
    sub.add_argument("--effort", type=int, default=1, metavar="N", help="search this many times as long for packings")

    epilog = "It takes the settings of `sparring train golf`, such as --tasks, --model, --store and --seed."
    sub = command(commands, "solve", solve, "write a golf submission with a model", epilog=epilog)
    sub.add_argument("source", metavar="golf|RUN", help="golf for an untrained model or a server, or a run folder")
    sub.add_argument("--out", default="submission.zip", metavar="ZIP", help="default: %(default)s")
    sub.add_argument("--samples", type=int, default=8, metavar="N", help="for each task, in total (default: 8)")
    sub.add_argument("--temperature", type=float, metavar="T", help="0 is greedy (default: as in training, 1)")
    sub.add_argument("--top_p", "--top-p", type=float, default=1.0, metavar="P", help="default: 1")
    sub.add_argument("--limit", type=int, metavar="N", help="sample for the N easiest tasks only")
    sub.add_argument("--server", metavar="URL", help="an OpenAI-compatible server with --model, as http://HOST:PORT/v1")
    layer_flags(sub)
    json_flag(sub)

    sub = command(commands, "tasks", describe, "show the statistics and difficulty of grid tasks")
    sub.add_argument("tasks", metavar="NAME|PATH", help=GRID_TASKS)
    json_flag(sub)

    json_flag(command(commands, "doctor", examine, "show the sandbox's layers, and test them", epilog=SANDBOX_HELP))
    return parser


def train(options: Namespace) -> None:
    if options.help:
        print(options.parser.format_help() + (Configuration(options.game).help() if options.game else ""))
    elif not options.game:
        options.parser.error("name a game")
    else:
        api.train(options.game, preset=options.preset, config=options.config, out=options.out, flags=options.flags)


def resume(options: Namespace) -> None:
    api.resume(options.run, steps=options.steps)


def fetch(options: Namespace) -> None:
    api.fetch(options.source, **chosen(options, "preset config flags"))


def evaluate(options: Namespace) -> None:
    names = "split limit samples checkpoint against out preset config flags"
    rows = api.evaluate(options.run, controls=options.controls == "true", **chosen(options, names))
    emit(options, rows, show=lambda rows: None)


def export(options: Namespace) -> None:
    api.export(options.run, **chosen(options, "out checkpoint merge"))


def serve(options: Namespace) -> None:
    api.serve(options.run, **chosen(options, "port checkpoint rate"))


def report(options: Namespace) -> None:
    say(f"Wrote {api.report(*options.runs, out=options.out)}")


def sweep(options: Namespace) -> None:
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.default_int_handler)  # so that it is passed on to the runs
    rows = api.sweep(options.study, **chosen(options, "out jobs flags"))
    emit(options, rows, show=lambda rows: None)
    if failed := [run for row in rows for run in row["failed"]]:
        say(f"Runs that failed, and that the same command tries again: {listing(failed)}")
        sys.exit(1)


def judge_python(options: Namespace) -> None:
    settings = sandbox_settings(SandboxSettings(), flags=options.flags)
    emit(options, python_judging.judge_samples(options.samples, options.tasks, settings), python_judging.show_verdicts)


def judge_golf(options: Namespace) -> None:
    limits = vars(sandbox_settings(CONTEST, flags=options.flags))
    rows = api.judge_golf(options.solutions, **chosen(options, "tasks best_known store"), **limits)
    emit(options, rows, golf_judging.show_scores)


def shrink(options: Namespace) -> None:
    limits = vars(sandbox_settings(CONTEST, flags=options.flags))
    emit(options, api.shrink(options.solutions, **chosen(options, "tasks out effort"), **limits), show_savings)


def solve(options: Namespace) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the zip is still written
    names = "out samples temperature top_p limit server preset config flags"
    emit(options, api.solve(options.source, **chosen(options, names)), show_submission)


def describe(options: Namespace) -> None:
    emit(options, golf_judging.describe_tasks(options.tasks), golf_judging.show_tasks)


def examine(options: Namespace) -> None:
    emit(options, doctor.examine(sandbox_settings(SandboxSettings(), flags=options.flags)), doctor.show_findings)


def chosen(options: Namespace, names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names.split()}


def emit(options: Namespace, rows: Iterable[Row], show: Callable[[Any], object]) -> None:
    if not options.json:
        show(rows)
        return
    for row in rows:
        print(json.dumps(row), flush=True)


def joined(arguments: Sequence[str]) -> Iterator[str]:
    """`--steps 3` as `--steps=3`, so that the value of a setting cannot be taken for an argument."""
    rest = iter(arguments)
    for word in rest:
        takes_value = word.startswith("--") and "=" not in word and word not in ("--", "--help", "--json", "--merge")
        yield "=".join([word, *islice(rest, takes_value)])


def run(arguments: Sequence[str]) -> None:
    if list(arguments) == ["--version"]:  # looked up only now, as a source tree that is not installed has none
        print(version("sparring"))
        return
    options, flags = build_parser().parse_known_args(list(joined(arguments)))
    if flags and not options.parser.epilog:
        options.parser.error(f"unrecognized arguments: {' '.join(flags)}")
    require(options.act in (train, resume) or not launched(), "only train and resume run under torchrun")
    options.flags = flags
    options.act(options)
    sys.stdout.flush()


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        run(sys.argv[1:] if arguments is None else arguments)
    except (UsageError, SandboxError, RankLost) as error:
        say(f"sparring: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as from `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
