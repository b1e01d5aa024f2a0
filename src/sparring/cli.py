"""The `sparring` command. It parses arguments and calls the Python API."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from itertools import islice

from sparring import api
from sparring.config import Configuration
from sparring.errors import UsageError
from sparring.games import BUILT_IN
from sparring.sandbox import SandboxError
from sparring.workflows.display import say


def build_parser() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    parser = argparse.ArgumentParser("sparring", description="Reinforcement learning for code models.")
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser(
        "train",
        help="train a model on a game",
        usage="sparring train GAME [--preset NAME] [--config FILE] [--out DIR] [--section.option VALUE ...]",
        epilog="`sparring train GAME --help` lists every setting, such as --model, --tasks, --steps and --seed.",
        add_help=False,
        allow_abbrev=False,
    )
    train.add_argument("game", nargs="?", metavar="GAME", help=f"{', '.join(BUILT_IN)}, or your own as file.py:Class")
    train.add_argument("--preset", metavar="NAME", help="settings that ship with the game, such as demo")
    train.add_argument("--config", metavar="FILE", help="settings in YAML")
    train.add_argument("--out", metavar="DIR", help="the run folder (default: runs/GAME-DATE-TIME)")
    train.add_argument("-h", "--help", action="store_true", help="show this help")

    resume = commands.add_parser("resume", help="continue a run from its last checkpoint")
    resume.add_argument("run", metavar="RUN", help="the run folder")
    resume.add_argument("--steps", type=int, metavar="N", help="the total to stop at (default: the run's own)")

    evaluate = commands.add_parser("eval", help="compare a run with the untrained model")
    evaluate.add_argument("run", metavar="RUN", help="the run folder")
    evaluate.add_argument("--split", default="validation", metavar="NAME", help="train, validation (default) or test")
    evaluate.add_argument("--tasks", metavar="NAME|PATH", help="other tasks than the run's own")
    evaluate.add_argument("--limit", type=int, metavar="N", help="use only the first N tasks")
    evaluate.add_argument("--json", action="store_true", help="also print JSON Lines on standard output")
    return parser, train


def joined(arguments: Sequence[str]) -> Iterator[str]:
    """`--steps 3` as `--steps=3`, so that the value of a setting cannot be taken for the game."""
    rest = iter(arguments)
    for word in rest:
        takes_value = word.startswith("--") and "=" not in word and word != "--help"
        yield "=".join([word, *islice(rest, takes_value)])


def run(arguments: Sequence[str]) -> None:
    parser, train = build_parser()
    options, settings = parser.parse_known_args(list(joined(arguments)) if "train" in arguments[:1] else arguments)
    if options.command != "train":
        parser.parse_args(arguments)  # only `train` takes settings
    if options.command == "resume":
        api.resume(options.run, steps=options.steps)
    elif options.command == "eval":
        rows = api.evaluate(options.run, split=options.split, tasks=options.tasks, limit=options.limit)
        if options.json:
            print(*map(json.dumps, rows), sep="\n")
    elif options.help:
        print(train.format_help() + (Configuration(options.game).help() if options.game else ""))
    elif not options.game:
        train.error("name a game")
    else:
        api.train(options.game, preset=options.preset, config=options.config, out=options.out, flags=settings)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        run(sys.argv[1:] if arguments is None else arguments)
    except (UsageError, SandboxError) as error:
        say(f"sparring: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
