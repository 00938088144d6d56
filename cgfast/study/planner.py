"""From a study's cells to jobs. It checks each against its data and weights, and writes nothing."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from cgfast.baselines.classifiers import check_classifier
from cgfast.baselines.extractors import DEEP_SIZE, IMAGENET, TEXTURE, texture_columns
from cgfast.data.folds import Fold, by_group, by_share
from cgfast.data.leaks import ImageSet
from cgfast.data.opening import open_dataset
from cgfast.data.subsets import Subset
from cgfast.errors import CgfastError, NotApplicableError
from cgfast.keywords import from_keywords
from cgfast.models.network import TIMM, check_size
from cgfast.runs.backbone import SCRATCH
from cgfast.runs.card import Sampling
from cgfast.runs.folder import RunFolder
from cgfast.study import version_1
from cgfast.study.jobs import BaselinePlan, Job, Pretraining, cell_identity, run_identity
from cgfast.study.sharing import Sharing
from cgfast.study.shelf import Shelf
from cgfast.study.spec import Cell, MethodSpec, Paths, PretrainingSpec, Study, Table, at
from cgfast.train.initial_weights import InitialWeights
from cgfast.train.plan import Plan
from cgfast.train.planning import Inputs, resolve, sample
from cgfast.train.ranks import Ranks
from cgfast.train.settings import Settings

BASELINE_SETTINGS = {
    "texture": ("fraction", "ignore_groups", "device"),
    "deep": ("fraction", "ignore_groups", "device", "model", "size", "precision"),
}

Learning = tuple[list[Fold], list[Plan] | BaselinePlan, Sampling]


def plan_study(study: Study, out: Path, ranks: Ranks) -> dict[Cell, Job]:
    sharing = Sharing(study.defaults)
    shelves = ranks.from_leader(lambda: (Shelf(out / "cells"), Shelf(out / "pretrained")))
    open_images = cache(lambda split, *paths: Subset.whole(open_dataset(paths, split)))
    planner = partial(_Planner, study, ranks, sharing, *shelves, cache(InitialWeights.load))
    usual = planner(open_images)
    # Format 1 divided the images with only exact copies as groups, and its cells stay so.
    by_exact_copies = planner(cache(lambda *place: open_images(*place).with_exact_copies()))
    jobs = {}
    for cell in study.cells():
        with at(f"{study.path}: {cell}"):
            jobs[cell] = usual.plan(cell)
            if any(shelves) and not jobs[cell].place.is_started:
                earlier = by_exact_copies.plan(cell)
                if any(place.is_version_1 for place in earlier.places):
                    jobs[cell] = max(jobs[cell], earlier, key=lambda job: [place.is_started for place in job.places])
    with at(study.path):
        sharing.check_all_used(any(place.is_version_1 for job in jobs.values() for place in job.places))
    return jobs


class _Planner:
    def __init__(
        self,
        study: Study,
        ranks: Ranks,
        sharing: Sharing,
        cells: Shelf,
        pretrained: Shelf,
        load_weights: Callable[[str, str | None], InitialWeights],
        open_images: Callable[..., Subset],
    ) -> None:
        self._study, self._ranks, self._sharing = study, ranks, sharing
        self._cells, self._pretrained = cells, pretrained
        self._load_weights, self._open_images = load_weights, open_images
        self._pretrainings: dict[tuple[str, int], tuple[Pretraining, str]] = {}

    def plan(self, cell: Cell) -> Job:
        method, protocol = self._study.methods[cell.method], self._study.protocols[cell.protocol]
        stage, tables = method.stage or protocol.stage, [protocol.flags, method.flags]
        given, (folds, validation) = self._sharing.merged(tables), self._divide(cell)
        pretraining = None
        if method.pretraining:
            pretraining, origin = self._pretraining(method.pretraining, cell.seed)
            history = pretraining.plan.history()
            start = InitialWeights(str(pretraining.place.path), pretraining.plan.start.architecture, {}, history)
            given["model"] = None
        else:
            init = self._locate_init(method.init or (IMAGENET if method.baseline == "deep" else SCRATCH))
            if init != SCRATCH:  # a shared model is for runs from scratch; other weights bring their own
                given["model"] = method.flags.values.get("model")
            start = self._load_weights(init, given.get("model"))
            origin = start.identity
        for fold in folds:
            fold.test.labels_as(fold.train.classes())
            ImageSet.of(fold.train).check_excludes(fold.test, "Give this dataset other test images")
            start.history.check_excludes(fold.test, start.name)

        def plan_learning(values: Table) -> Learning:
            settings = self._settings(values, cell.seed, start)
            if method.baseline:
                return _plan_baseline(method, values, settings, folds, start)
            plans = [resolve(stage, settings, Inputs(fold.train, validation, start), self._ranks) for fold in folds]
            return (
                [replace(fold, train=plan.train) for fold, plan in zip(folds, plans, strict=True)],
                plans,
                plans[0].sampling,
            )

        trained_folds, learner, sampling = self._sharing.apply(tables, plan_learning)
        images = [[each and each.identity() for each in (fold.train, validation, fold.test)] for fold in folds]
        shallow = [method.baseline, method.classifier, method.features]
        name = version_1.folder_name(str(cell), given | {"stage": stage, "seed": cell.seed}, images, origin, shallow)
        earlier = self._earlier_cell(name, learner, pretraining)
        place = self._cells.find(str(cell), cell_identity(trained_folds, learner, start, pretraining), earlier)
        return Job(place, trained_folds, learner, start, pretraining, sampling)

    def _pretraining(self, spec: PretrainingSpec, seed: int) -> tuple[Pretraining, str]:
        """With the name that format 1 gave it."""
        if (spec.flags.place, seed) in self._pretrainings:
            return self._pretrainings[spec.flags.place, seed]
        given, photos = self._sharing.merged([spec.flags]), self._images(spec.data, "train")
        start = self._load_weights(self._locate_init(spec.init or SCRATCH), given.get("model"))
        inputs = Inputs(photos, None, start, {"data": self._study.locate(spec.data)})
        plan = self._sharing.apply(
            [spec.flags], lambda values: resolve("pretext", self._settings(values, seed, start), inputs, self._ranks)
        )
        title = f"{plan.method_name} {seed}"
        name = version_1.folder_name(title, given | {"seed": seed}, photos.identity(), start.identity)
        folder = self._pretrained.path / name
        agrees = self._ranks.from_leader(lambda: version_1.runs_agree([folder], [plan]))
        place = self._pretrained.find(title, run_identity(plan), folder if agrees else None)
        return self._pretrainings.setdefault((spec.flags.place, seed), (Pretraining(plan, place), name))

    def _earlier_cell(
        self, name: str, learner: list[Plan] | BaselinePlan, pretraining: Pretraining | None
    ) -> Path | None:
        """Where format 1 would have kept this cell, unless what is there was trained otherwise."""
        folder = RunFolder(self._cells.path / name)
        plans = learner if isinstance(learner, list) else []
        runs = [folder.fold(number).path for number in range(len(plans))]
        if pretraining and not pretraining.place.is_version_1:
            return None
        return folder.path if self._ranks.from_leader(lambda: version_1.runs_agree(runs, plans)) else None

    def _settings(self, values: Table, seed: int, start: InitialWeights) -> Settings:
        if values.get("model", start.architecture) != start.architecture:
            raise NotApplicableError("model", f"{start.name}, which is a {start.architecture}")
        if values.get("device") != self._study.defaults.values.get("device") and "device" in values:
            raise NotApplicableError("device", "a part of a study, as all its runs share the one under [defaults]")
        return from_keywords(Settings, values | {"seed": seed, "init": start.name})

    def _divide(self, cell: Cell) -> tuple[list[Fold], Subset | None]:
        """The folds, and any images to validate on."""
        dataset, protocol = self._study.datasets[cell.dataset], self._study.protocols[cell.protocol]
        if dataset.data and protocol.folds:
            return by_group(self._images(dataset.data, "train"), protocol.folds, cell.seed), None
        if dataset.data and protocol.split:
            return by_share(self._images(dataset.data, "train"), protocol.split, cell.seed), None
        assert dataset.train and dataset.test
        train = self._images(dataset.train, "train")

        def as_trained(paths: Paths, split: str) -> Subset:
            return Subset.whole(self._images(paths, split).data.matching(train.data.processing))

        validation = as_trained(dataset.val, "val") if dataset.val else None
        return [Fold("test", train, as_trained(dataset.test, "test"))], validation

    def _images(self, paths: Paths, split: str) -> Subset:
        return self._open_images(split, *self._study.locate(paths))

    def _locate_init(self, init: str) -> str:
        return init if init == SCRATCH or init.startswith(TIMM) else self._study.locate(init)[0]


def _plan_baseline(
    method: MethodSpec, values: Table, settings: Settings, folds: list[Fold], start: InitialWeights
) -> Learning:
    assert method.baseline
    for name in values:
        if name not in BASELINE_SETTINGS[method.baseline]:
            raise NotApplicableError(name, f"a {method.baseline} baseline")
    if method.features and method.baseline != TEXTURE:
        raise CgfastError("features go with the baseline texture")
    plan = BaselinePlan(
        kind=method.baseline,
        classifier=method.classifier or "rbf-svm",
        columns=texture_columns(method.features) if method.features else None,
        size=settings.overrides.size or DEEP_SIZE,
        precision=settings.computing.precision,
        seed=settings.seed,
    )
    check_classifier(plan.classifier)
    check_size(start.architecture, plan.size)
    samples = [sample(fold.train, settings) for fold in folds]
    return [replace(fold, train=train) for fold, (train, _) in zip(folds, samples, strict=True)], plan, samples[0][1]
