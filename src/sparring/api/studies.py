"""Running a study, and reporting on runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sparring.api.opening import prepare_torch, reopen
from sparring.config import Configuration, Layers, reported
from sparring.errors import UsageError, require
from sparring.paths import StrPath, home_expanded
from sparring.runs.folder import RunFolder
from sparring.runs.logs import append_rows
from sparring.runs.report import write_report
from sparring.workflows import display, findings
from sparring.workflows.study import Study, Trial, slug
from sparring.workflows.sweep import train_all

MARK = "study.yaml"


def report(*runs: StrPath, out: StrPath | None = None) -> Path:
    """Writes the page, by default to RUN/report.html or, for several runs, to report.html. Returns its path."""
    folders = [RunFolder(home_expanded(run)) for run in runs]
    target = home_expanded(out) if out else (folders[0].path if len(folders) == 1 else Path()) / "report.html"
    write_report(folders, target)
    return target


def sweep(
    file: StrPath, *, out: StrPath | None = None, jobs: int | None = None, flags: Sequence[str] = (), **settings: Any
) -> list[dict[str, Any]]:
    """Trains the runs of a study that have not finished, and returns a row for each variant.

    Settings are as for `train`. They override the study's `settings`, but not its variants, grid or seeds.
    """
    require(jobs is None or jobs > 0, "jobs must be positive")
    path = home_expanded(file)
    layers = Layers({"": Study}, {})
    layers.add_file(path)
    with reported(str(path)):
        study: Study = layers.section("")
    folder = home_expanded(out or Path("runs", path.stem)).absolute()
    require(
        RunFolder(folder).unused or (folder / MARK).exists(), f"{folder} is in use, and not by a study; choose --out"
    )
    trials = list(_trials(study, str(path), folder, flags, settings))
    for trial in trials:
        trial.experiment.require_trainable()
        _require_unchanged(trial)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARK).write_bytes(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot write in {folder}: {error.strerror}") from None

    prepare_torch()
    train_all(trials, jobs)
    finished = [trial for trial in trials if trial.finished]
    require(finished, f"no run of the study finished; their logs are in {folder}")
    results = {(trial.arm, trial.repeat): findings.measure(trial, study.threshold) for trial in finished}
    rows = findings.summarise(trials, results)
    grids = list(findings.grids(rows))
    for grid in grids:
        display.show_grid(*grid)
    (folder / "summary.jsonl").unlink(missing_ok=True)
    append_rows(folder / "summary.jsonl", rows)
    write_report([trial.folder for trial in finished], folder / "report.html", grids)
    display.say(f"The comparison is in {folder / 'report.html'}")
    return rows


def _trials(study: Study, origin: str, folder: Path, flags: Sequence[str], settings: dict[str, Any]) -> Iterator[Trial]:
    """Repeat by repeat, so that a study that is stopped early has some of every variant."""
    shared = Configuration(study.game)
    if study.preset:
        shared.add_preset(study.preset)
    shared.add(study.settings, f"{origin}, settings")
    shared.add_environment()
    shared.add_arguments(settings, flags)
    for repeat, chance in study.repeats():
        for arm, variant, point in study.arms():
            configuration = shared.copy()
            for layer in ({"track.name": f"{arm}, {repeat}"}, variant, point, chance):
                configuration.add(layer, f"{origin}, {arm}")
            with reported(f"{origin}, {arm}"):
                yield Trial(arm, point, repeat, configuration.experiment(), RunFolder(folder / slug(arm) / repeat))


def _require_unchanged(trial: Trial) -> None:
    if not trial.folder.unused:
        began, now = reopen(trial.folder).experiment(), trial.experiment
        moved = replace(began, settings=replace(began.settings, hardware=now.settings.hardware))
        require(
            moved.to_yaml() == now.to_yaml(),
            f"{trial.folder.path} began with other settings than the study now gives it; choose another --out",
        )
