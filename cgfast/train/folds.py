"""Cross-validation: a run for each fold, scored together on the images that each did not train on."""

from collections.abc import Sequence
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
from cgfast.train.run import Run
from cgfast.train.selection import Part
from cgfast.train.start import Start

Folds = dict[str, tuple[Part, Part]]
"""By name, the images to train on and to test on."""


def _hold_out_each(everything: Part, values: np.ndarray, held: np.ndarray | None = None) -> Folds:
    groups, classes, folds = everything.group_numbers(), everything.labelled_classes(), {}
    for value in np.unique(values) if held is None else held:
        tested = values == value
        train = everything.take(~np.isin(groups, groups[tested]))
        if not tested.any():
            raise CgfastError(f"{everything.data.name} has too few groups of images to divide that way")
        if missing := set(classes) - set(train.classes()):
            raise CgfastError(f"holding out {value} and its groups leaves no image of {min(missing)!r} to train on")
        folds[str(value)] = train, everything.take(tested)
    return folds


def by_group(everything: Part, count: int, seed: int) -> Folds:
    return _hold_out_each(
        everything, partition(everything.labels, everything.group_numbers(), [1] * count, seed), np.arange(count)
    )


def by_share(everything: Part, share: float, seed: int) -> Folds:
    """One fold, which trains on `share` of each class."""
    homes = partition(everything.labels, everything.group_numbers(), [share, 1 - share], seed)
    return _hold_out_each(everything, homes, np.array([1]))


def by_column(everything: Part, column: str, seed: int) -> Folds:
    columns = everything.data.catalog.columns
    if not columns:
        raise CgfastError(f"--hold-out needs a column of a manifest, and {everything.data.name} has none")
    check_choice("--hold-out column", column.lower(), columns)
    values, labels = np.array(columns[column.lower()], object), everything.labels
    # Photos have no renderer. A value that is empty or has a whole class cannot be held out, so its groups are dealt.
    spread = {""} | {
        values[labels == label][0] for label in np.unique(labels) if len(set(values[labels == label])) == 1
    }
    held, dealt = np.array(sorted(set(values) - spread), object), np.isin(values, list(spread))
    if len(held) < 2:
        raise CgfastError(f"--hold-out {column} needs a class that comes with two values of it or more")
    if dealt.any():
        values[dealt] = held[partition(labels[dealt], everything.group_numbers()[dealt], [1] * len(held), seed)]
    return _hold_out_each(everything, values)


def measure_together(classes: list[str], tests: Sequence[Part], probabilities: Sequence[np.ndarray]) -> dict[str, Any]:
    """The scores of several parts of one dataset as one test set."""
    tested = Part(tests[0].data, np.concatenate([test.indices for test in tests]))
    return measure(classes, tested.labels_as(classes), np.concatenate(probabilities), tested.group_numbers())


class CrossValidation:
    """Making one checks every fold; nothing is written until `execute`."""

    def __init__(
        self, config: Config, folder: RunFolder, ranks: Ranks, start: Start, everything: Part, validation: Part | None
    ) -> None:
        if config.stage == "pretext" or (config.folds and config.hold_out):
            raise CgfastError("give one of --folds and --hold-out, and only with linear or finetune")
        self.folds = (
            by_group(everything, config.folds, config.seed)
            if config.folds
            else by_column(everything, str(config.hold_out), config.seed)
        )
        everything.check_unseen(start.seen, f"--init {start.init}")
        inner = replace(config, overwrite=False)
        self.runs = [
            Run(inner, RunFolder(folder.path / f"fold-{number}"), ranks, start, train, validation)
            for number, (train, _) in enumerate(self.folds.values())
        ]
        self._config, self._folder, self._ranks = replace(config, recipe=name_of(config)), folder, ranks
        self._everything, self._inputs = everything, {"--data": everything.identity(), "--init": start.identity()}

    def execute(self) -> dict[str, Any]:
        self._ranks.from_leader(lambda: self._folder.claim(self._config, self._inputs, {}))
        for run in self.runs:
            run.execute()
        return self._ranks.from_leader(lambda: _score(self.folds, self.runs, self._everything, self._folder))

    def saved_steps(self) -> list[int]:
        """Where `execute` would carry on in each fold."""
        carries_on = self._folder.carries_on(self._config, self._inputs)
        return [run.saved_step() if carries_on else 0 for run in self.runs]


def _score(folds: Folds, runs: list[Run], everything: Part, folder: RunFolder) -> dict[str, Any]:
    data, classes = everything.data, everything.classes()
    tests, probabilities, by_fold = [test for _, test in folds.values()], [], []
    for name, test, run in zip(folds, tests, runs, strict=True):
        detector = Detector.load(run.folder.path, run.ranks.device)
        probabilities.append(score_images(detector, data, test.indices))
        scores = measure_together(classes, [test], probabilities[-1:])
        keys = ("samples", "accuracy", "balanced_accuracy", "auc")
        by_fold.append({"held_out": name, "run": run.folder.path.name} | {key: scores[key] for key in keys})
    results = measure_together(classes, tests, probabilities) | {
        "folds": by_fold,
        "paused": detector.card.step < detector.card.steps,
        "sampling": detector.card.sampling,
        "metadata_only": shortcuts.metadata_score(data, by_cue=False),
    }
    write_json(folder.results, results)
    return results
