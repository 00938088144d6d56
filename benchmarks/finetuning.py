"""Default fine-tuning beside the probe that it starts from, on the first --rounds of five folds by source."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from benchmarks.common import main
from benchmarks.unseen import DIVISION, brief, remembering_features, timed
from cgfast import open_dataset
from cgfast.bench.timing import Settings
from cgfast.data.folds import Scheme
from cgfast.data.subsets import Subset
from cgfast.machine import keep_freed_memory
from cgfast.runs.folder import RunFolder
from cgfast.train import settings as training
from cgfast.train.claim import Claim
from cgfast.train.execution import execute_folds
from cgfast.train.planning import Inputs, initial_weights, resolve
from cgfast.train.ranks import join
from cgfast.train.recording import record_of


def suite(settings: Settings, args: Namespace, folder: Path) -> dict[str, Any]:
    keep_freed_memory()
    images, defaults, scores = Subset.whole(open_dataset(args.labelled)), training.Settings(), {}
    folds = Scheme(**DIVISION).divide(images, defaults.seed)[: settings.rounds]
    with join(settings.device) as ranks, remembering_features():
        for stage in ("linear", "finetune"):
            start, run = initial_weights(stage, defaults), RunFolder(folder / stage)
            plans = [resolve(stage, defaults, Inputs(fold.train, None, start), ranks) for fold in folds]
            claims = [Claim(run.fold(number), record_of(plan), ranks) for number, plan in enumerate(plans)]
            results, seconds = timed(lambda plans=plans, claims=claims: execute_folds(folds, plans, claims))
            verdicts = results.verdicts
            scores[stage] = brief(images.classes(), verdicts.labels, [verdicts.probabilities])
            scores[stage] |= {
                "images": len(verdicts.labels),
                "log_loss": round(results.together.calibration.log_loss, 4),
            }
            print(stage, f"{seconds:.0f} s", scores[stage], flush=True)
    return {"folds": len(folds), "scores": scores}


if __name__ == "__main__":
    main(suite)
