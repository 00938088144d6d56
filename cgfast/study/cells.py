"""Turning a study's cells into runs. A cell's folder is named by a hash of its settings, data and starting weights,
so a finished cell is found again, a changed one is not mistaken for it, and equal pretraining is done once."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cgfast.baselines.classifiers import check_classifier
from cgfast.baselines.extractors import IMAGENET, Deep, Extractor, Texture, extract, texture_columns
from cgfast.data.opening import open_dataset
from cgfast.data.store.catalog import checksum
from cgfast.errors import check_choice
from cgfast.evaluation.detector import Detector
from cgfast.evaluation.evaluate import score_images
from cgfast.files import write_json
from cgfast.models.network import TIMM
from cgfast.runs.config import Config
from cgfast.runs.folder import RunFolder
from cgfast.runs.model_file import SCRATCH
from cgfast.runs.seen import Seen
from cgfast.study.baseline import fit_part
from cgfast.study.spec import Cell, Study, Table
from cgfast.train.folds import by_group, by_share, measure_together
from cgfast.train.ranks import Ranks
from cgfast.train.run import Run
from cgfast.train.selection import Part, select, whole
from cgfast.train.start import Start

_LATER_FLAGS = ("--orders",)  # count in a name only when set, so that stored studies keep their folders


@dataclass
class Job:
    config: Config
    pretraining: Run | None
    divisions: list[tuple[Part, Part | None, Part]]
    """The images to train, validate and test on; several for folds."""
    method: Table
    folder: Path
    start: Start
    """Until the pretraining has run, only its architecture."""

    @property
    def results(self) -> Path:
        return self.folder / "results.json"

    def stored_parts(self) -> tuple[bool, bool]:
        """Whether the cell, and whether its pretraining, has been started."""
        return self.folder.exists(), bool(self.pretraining and self.pretraining.folder.path.exists())


def _folder_name(title: object, config: Config, *inputs: Any) -> str:
    settings = {key: value for key, value in config.fixed().items() if value is not None or key not in _LATER_FLAGS}
    identity = settings, *inputs
    return re.sub(r"\W+", "-", str(title), flags=re.ASCII)[:100] + f"-{checksum(json.dumps(identity).encode()):016x}"


class Cells:
    def __init__(self, study: Study, out: Path, ranks: Ranks) -> None:
        self._study, self._out, self._ranks = study, out, ranks
        self._open: Callable[..., Part] = cache(lambda split, *paths: whole(open_dataset(paths, split)))
        self._start: Callable[..., Start] = cache(lambda init, model: Start.of(Config(init=init, model=model)))
        self._had_results = ranks.from_leader(lambda: (out / "cells").exists() or (out / "pretrained").exists())
        self._features: dict[Any, np.ndarray] = {}

    def _data(self, names: Any, split: str, exact_copies: bool = False) -> Part:
        part = self._open(split, *self._study.locate(names))
        return part.with_exact_copies() if exact_copies else part

    def _init(self, init: str) -> str:
        return init if init == SCRATCH or init.startswith(TIMM) else self._study.locate(init)[0]

    def plan(self, cell: Cell) -> Job:
        """Check a cell against its data and weights, writing nothing."""
        job = self._plan(cell, exact_copies=False)
        if not self._had_results or job.folder.exists():
            return job
        return max(job, self._plan(cell, exact_copies=True), key=Job.stored_parts)

    def _plan(self, cell: Cell, exact_copies: bool) -> Job:
        study = self._study
        method, protocol = study.methods[cell.method], dict(study.protocols[cell.protocol])
        divisions = self._divide(
            study.datasets[cell.dataset],
            protocol.pop("folds", None),
            protocol.pop("split", None),
            cell.seed,
            exact_copies,
        )
        settings: Table = {"stage": "finetune"} | study.defaults | protocol | method["train"]
        config = Config(**settings, seed=cell.seed)
        check_choice("stage", config.stage, ("linear", "finetune"))
        pretraining = (
            self._plan_pretraining(method["pretrain"], cell.seed, exact_copies) if "pretrain" in method else None
        )
        if pretraining:
            seen = pretraining.train.seen() if pretraining.config.uses_labels else Seen()
            start = Start(SCRATCH, pretraining.start.architecture, None, seen)
            config = replace(config, init=str(pretraining.folder.path), model=None)
        else:
            init = self._init(method.get("init", IMAGENET if method.get("baseline") == "deep" else SCRATCH))
            # A default model is for runs from scratch; other weights bring their own.
            config = replace(config, init=init, model=config.model if init == SCRATCH else method["train"].get("model"))
            start = self._start(init, config.model)
        if "baseline" in method:
            _check_baseline(method)
        for train, validation, test in divisions:
            test.labels_as(train.labelled_classes())
            test.check_unseen(train.seen() | start.seen, "this cell")
            if "baseline" not in method:
                Run(config, RunFolder(self._out), self._ranks, start, train, validation)
        identity = [[part and part.identity() for part in division] for division in divisions]
        origin = pretraining.folder.path.name if pretraining else start.identity()
        shallow = [method.get(key) for key in ("baseline", "classifier", "features")]
        folder = self._out / "cells" / _folder_name(cell, config, identity, origin, shallow)
        return Job(config, pretraining, divisions, method, folder, start)

    def _divide(
        self, dataset: Table, folds: int | None, share: float | None, seed: int, exact_copies: bool
    ) -> list[tuple[Part, Part | None, Part]]:
        if "data" in dataset:
            everything = self._data(dataset["data"], "train", exact_copies)
            pairs = by_group(everything, folds, seed) if folds else by_share(everything, share or 0, seed)
            return [(train, None, test) for train, test in pairs.values()]
        train, test = (self._data(dataset[split], split, exact_copies) for split in ("train", "test"))
        processing = train.data.catalog.processing
        validation = whole(self._data(dataset["val"], "val").data.matching(processing)) if "val" in dataset else None
        return [(train, validation, whole(test.data.matching(processing)))]

    def _plan_pretraining(self, settings: Table, seed: int, exact_copies: bool) -> Run:
        given: Table = {"data": self._study.locate(settings["data"]), "init": self._init(settings.get("init", SCRATCH))}
        config = Config(**self._study.defaults | settings | given, seed=seed)
        start, photos = self._start(config.init, config.model), self._data(settings["data"], "train", exact_copies)
        name = _folder_name(f"{config.method} {seed}", config, photos.identity(), start.identity())
        return Run(config, RunFolder(self._out / "pretrained" / name), self._ranks, start, photos, None)

    def run(self, job: Job) -> None:
        ranks = self._ranks
        if job.pretraining:
            with ranks.holding(job.pretraining.folder.locked(wait=True)):  # another job of an array may be on it
                if not ranks.from_leader(job.pretraining.folder.is_finished):
                    job.pretraining.execute()
        start, outcomes = Start.of(job.config) if "baseline" not in job.method else None, []
        with ranks.holding(RunFolder(job.folder).locked()):
            for number, (train, validation, test) in enumerate(job.divisions):
                if start:
                    folder = RunFolder(job.folder / f"fold-{number}")
                    Run(job.config, folder, ranks, start, train, validation).execute()
                    if ranks.leads:
                        outcomes.append(score_images(Detector.load(folder.path, ranks.device), test.data, test.indices))
                elif ranks.leads:
                    outcomes.append(self._baseline(job, select(train, None, job.config, Seen(), ranks.say)[0], test))
            ranks.from_leader(lambda: _write_results(job, outcomes))

    def _baseline(self, job: Job, train: Part, test: Part) -> np.ndarray:
        config, method = job.config, job.method
        deep = method["baseline"] == "deep"
        settings = (
            config.init,
            config.model,
            config.size or 224,
            self._ranks.device,
            config.precision,
            config.seed * (config.init == SCRATCH),
        )

        def features(part: Part) -> np.ndarray:
            key = deep and settings, part.data.fingerprint(), part.data.pending
            if key not in self._features:
                extractor: Extractor = Deep.from_init(*settings) if deep else Texture()
                self._features[key] = extract(extractor, part.data)[0]
            return self._features[key]

        columns = texture_columns(method["features"]) if "features" in method else None
        fitted = fit_part(method.get("classifier", "rbf-svm"), features(train), train, config.seed, columns)
        return fitted.probabilities(features(test)[test.indices])


def _check_baseline(method: Table) -> None:
    check_classifier(method.get("classifier", "rbf-svm"))
    if "features" in method:
        check_choice("baseline with features:", method["baseline"], ["texture"])
        texture_columns(method["features"])


def _write_results(job: Job, probabilities: list[np.ndarray]) -> None:
    scores = measure_together(job.divisions[0][0].classes(), [test for *_, test in job.divisions], probabilities)
    write_json(job.results, scores | {"sampling": job.config.sampling()})
