"""Cross-validation: a run for each fold, scored together on the images that each did not train on."""

from dataclasses import replace
from typing import Any

import numpy as np

from cgfast.data import shortcuts
from cgfast.data.splits import partition
from cgfast.errors import CgfastError, check_choice
from cgfast.evaluation.detector import Detector
from cgfast.evaluation.evaluate import score_images
from cgfast.evaluation.metrics import measure
from cgfast.files import write_json
from cgfast.runs.config import Config
from cgfast.runs.folder import RunFolder
from cgfast.train.ranks import Ranks
from cgfast.train.recipes import name_of
from cgfast.train.run import Run, Start
from cgfast.train.selection import Part

Folds = dict[str, tuple[Part, Part]]
"""By name, the images to train on and to test on."""


def make_folds(everything: Part, config: Config) -> Folds:
    if config.stage == "pretext" or (config.folds and config.hold_out):
        raise CgfastError("give one of --folds and --hold-out, and only with linear or finetune")
    groups = everything.group_numbers()
    if config.hold_out:
        columns = everything.data.catalog.columns
        if not columns:
            raise CgfastError(f"--hold-out needs a column of a manifest, and {everything.data.name} has none")
        check_choice("--hold-out column", config.hold_out.lower(), columns)
        values = np.array(columns[config.hold_out.lower()])
    else:
        values = partition(everything.labels, groups, [1] * (config.folds or 0), config.seed)
        if len(np.unique(values)) != config.folds:
            raise CgfastError(f"{everything.data.name} has too few groups for --folds {config.folds}")
    folds = {}
    for value in np.unique(values):
        tested = values == value
        train = everything.take(~np.isin(groups, groups[tested]))
        if missing := set(everything.classes()) - set(train.classes()):
            raise CgfastError(f"holding out {value} and its groups leaves no image of {min(missing)!r} to train on")
        folds[str(value)] = train, everything.take(tested)
    return folds


def cross_validate(
    config: Config, folder: RunFolder, ranks: Ranks, start: Start, everything: Part, validation: Part | None
) -> dict[str, Any]:
    folds = make_folds(everything, config)
    inner = replace(config, overwrite=False)
    runs = [
        Run(inner, RunFolder(folder.path / f"fold-{number}"), ranks, start, train, validation)
        for number, (train, _) in enumerate(folds.values())
    ]
    inputs = {"--data": everything.identity(), "--init": start.identity()}
    ranks.from_leader(lambda: folder.claim(replace(config, recipe=name_of(config)), inputs, {}))
    for run in runs:
        run.execute()
    return ranks.from_leader(lambda: _score(folds, runs, everything, folder))


def _score(folds: Folds, runs: list[Run], everything: Part, folder: RunFolder) -> dict[str, Any]:
    data, classes = everything.data, everything.classes()
    labels, groups = data.labels_as(classes), everything.group_numbers()
    probabilities = np.zeros((len(data), len(classes)))
    by_fold = []
    for (name, (_, test)), run in zip(folds.items(), runs, strict=True):
        detector = Detector.load(run.folder.path, run.ranks.device)
        probabilities[test.indices] = score_images(detector, data, test.indices)
        scores = measure(classes, labels[test.indices], probabilities[test.indices], groups[test.indices])
        keys = ("samples", "accuracy", "balanced_accuracy", "auc")
        by_fold.append({"held_out": name, "run": run.folder.path.name} | {key: scores[key] for key in keys})
    results = measure(classes, labels, probabilities, groups) | {
        "folds": by_fold,
        "sampling": detector.card.sampling,
        "metadata_only": shortcuts.metadata_score(data, by_cue=False),
    }
    write_json(folder.results, results)
    return results
