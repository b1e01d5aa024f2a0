"""Taking a trained model out of its run."""

from pathlib import Path

from sparring.api.opening import prepare_torch, reopen
from sparring.errors import require
from sparring.paths import StrPath, home_expanded
from sparring.runs.folder import RunFolder
from sparring.workflows.display import say


def export(run: StrPath, *, out: StrPath, checkpoint: str | int = "best", merge: bool = False) -> Path:
    """Writes a PEFT adapter or, with `merge` or after full fine-tuning, a `transformers` model. Returns its folder."""
    folder, target = RunFolder(home_expanded(run)), home_expanded(out).resolve()
    settings = reopen(folder).experiment().settings
    require(RunFolder(target).unused, f"{out} is already in use; choose another --out")
    step, reason = folder.choose(str(checkpoint))
    source = folder.verified(step)
    require(step or settings.warm_start.steps, f"step 0 of {run} is the untrained model, so there is nothing to export")
    prepare_torch()
    from sparring.workflows.export import export

    export(settings, source, target, merge)
    say(f"Wrote step {step}, {reason}, to {out}")
    return target
