"""From a batch of programs to the shortest right version of each: rewrite, pack, and let the judge decide."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from sparring.errors import require
from sparring.judge.golf import Entry, GolfVerdict, judge_golf
from sparring.judge.shrink import rewrites
from sparring.judge.shrink.descent import MAX_REWRITTEN_BYTES, Descent
from sparring.judge.shrink.names import Template, rename
from sparring.judge.shrink.packing import MAX_BYTES, pack, pack_renamed, unpack
from sparring.judge.shrink.printing import load, minified, render, tighten
from sparring.judge.shrink.trials import Trials
from sparring.sandbox import Plan, Sandbox

_ROUNDS = (*[rewrites.ALL] * 4, rewrites.CAUTIOUS)
_UNWORKABLE = (SyntaxError, ValueError, LookupError, RecursionError)
"""What parsing and printing raise on odd encodings, huge numbers and deep nesting."""


@dataclass(eq=False)
class _Draft:
    trials: Trials
    packable: list[Template] = field(default_factory=list)
    candidates: list[bytes] = field(default_factory=list)


def shrink(
    sandbox: Sandbox, entries: Sequence[Entry], effort: int = 1, advance: Callable[[int], object] = lambda done: None
) -> list[tuple[bytes, GolfVerdict]]:
    """For each entry, the shortest program found that passes on all its pairs, and that program's verdict.

    A wrong entry comes back unchanged, with its failing verdict. The search for names grows in proportion to `effort`.
    `advance` hears how many entries have been rewritten.
    """
    require(1 <= effort <= 1000, f"effort must be from 1 to 1000, not {effort}")
    pool = ThreadPoolExecutor(sandbox.workers)  # zlib and zopfli release the interpreter's lock
    try:
        drafts, packings = [], {}
        for draft in sandbox.map(lambda entry: _rewrite(entry, effort), entries):
            drafts.append(draft)
            if draft not in packings:
                packings[draft] = [pool.submit(pack_renamed, template, effort) for template in draft.packable]
            advance(len(drafts))
        for draft, futures in packings.items():
            draft.candidates += [future.result() for future in futures]
    finally:
        pool.shutdown(cancel_futures=True)
    return list(sandbox.map(_choose, drafts))


def _rewrite(entry: Entry, effort: int) -> Plan[_Draft]:
    verdict = yield from judge_golf(entry)
    draft = _Draft(Trials(entry, verdict))
    if not verdict.passed or len(entry.source) > MAX_BYTES:
        return draft
    texts = []
    with suppress(*_UNWORKABLE):  # whatever was found until then still counts
        # As it stands, it may have been made repetitive for packing, which rewriting would undo.
        texts.append(given := unpack(entry.source))
        descent = Descent(draft.trials, effort)
        texts.append(rewritten := (yield from descent.run(given, _ROUNDS)))
        texts.append((yield from descent.run(rewritten, [(rewrites.abbreviate,)] * 2)))
        if len(rewritten) <= MAX_REWRITTEN_BYTES:
            texts.append(tighten(render(rewrites.spell_out(load(rewritten)))))
            draft.candidates.append(minified(given).encode())
        if len(given) <= MAX_REWRITTEN_BYTES:  # a golfer's own spelling can beat the printer's
            draft.candidates.append(tighten(rename(given)).encode())
    sizes = {text: len(pack(text)) for text in texts}
    for text, size in sizes.items():
        # Names and zopfli take up to about a tenth off what zlib makes.
        if 0.87 * size < min(len(draft.trials.best[0]), *sizes.values()):
            draft.candidates.append(pack(text))  # in case it cannot bear renaming
            with suppress(*_UNWORKABLE):
                draft.packable.append(Template(text))
    return draft


def _choose(draft: _Draft) -> Plan[tuple[bytes, GolfVerdict]]:
    for source in sorted(draft.candidates, key=len):
        if len(source) < len(draft.trials.best[0]) and (yield from draft.trials.looks_right(source)):
            yield from draft.trials.judge(source)
    return draft.trials.best
