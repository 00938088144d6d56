"""A study file: methods x datasets x protocols x seeds. docs/studies.md describes the format."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from cgfast.baselines.settings import Kind
from cgfast.data.folds import Scheme
from cgfast.errors import CgfastError, check_choice
from cgfast.keywords import checked, from_keywords
from cgfast.runs.kinds import FoldCount, Name, Seed
from cgfast.train.checks import check_manipulations
from cgfast.train.settings import Settings

MAX_FILE_BYTES = 1 << 20
_SET_BY_STUDY = ("data", "val_data", "out", "init", "seed", "max_steps", "overwrite")
_SET_BY_PROTOCOL = ("folds", "group_by", "hold_out")

Table = dict[str, Any]
Paths = Name | Annotated[list[Name], Meta(min_length=1)]
DownstreamStage = Literal["linear", "finetune"]


@dataclass(frozen=True)
class Cell:
    method: str
    dataset: str
    protocol: str
    seed: int

    def __str__(self) -> str:
        return f"{self.method}, {self.dataset}, {self.protocol}, seed {self.seed}"


@dataclass(frozen=True)
class Flags:
    """Training settings, as a table of the file gives them."""

    place: str
    values: Table


@dataclass(frozen=True)
class PretrainingSpec:
    data: Paths
    init: str | None
    flags: Flags


@dataclass(frozen=True)
class MethodSpec:
    flags: Flags
    stage: DownstreamStage | None
    pretraining: PretrainingSpec | None
    init: str | None
    protocols: list[str]
    baseline: Kind | None
    classifier: str | None
    features: str | None


@dataclass(frozen=True)
class DatasetSpec:
    data: Paths | None = None
    train: Paths | None = None
    val: Paths | None = None
    test: Paths | None = None


@dataclass(frozen=True)
class ProtocolSpec:
    flags: Flags
    stage: DownstreamStage
    scheme: Scheme


@dataclass(frozen=True)
class _File:
    methods: Annotated[dict[str, Table], Meta(min_length=1)]
    datasets: Annotated[dict[str, Table], Meta(min_length=1)]
    protocols: Annotated[dict[str, Table], Meta(min_length=1)]
    title: str | None = None
    metric: Literal["accuracy", "balanced_accuracy", "auc"] = "accuracy"
    seeds: Annotated[list[Seed], Meta(min_length=1)] = field(default_factory=lambda: [0])
    defaults: Table = field(default_factory=dict)
    published: dict[str, dict[str, Table]] = field(default_factory=dict)


@dataclass(frozen=True)
class _MethodTable:
    pretrain: Table | None = None
    init: Name | None = None
    train: Table = field(default_factory=dict)
    protocols: list[str] | None = None
    baseline: Kind | None = None
    classifier: str | None = None
    features: str | None = None


@contextmanager
def at(place: object) -> Iterator[None]:
    """Say where in the study an error lies."""
    try:
        yield
    except CgfastError as error:
        raise CgfastError(f"{place}: {error}") from error


class Study:
    """Reading one checks all that can be checked without the data."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with at(path):
            file = from_keywords(_File, _read_toml(path))
            self.title, self.metric, self.seeds = file.title or path.stem, file.metric, file.seeds
            if len(set(self.seeds)) < len(self.seeds):
                raise CgfastError(f"seeds must be different numbers: {self.seeds!r}")
            with at("[defaults]"):
                self.defaults = _flags("[defaults]", _keywords(file.defaults))
            self.protocols = {name: _protocol(f"[protocols.{name}]", own) for name, own in file.protocols.items()}
            self.datasets = {name: self._dataset(f"[datasets.{name}]", own) for name, own in file.datasets.items()}
            self.methods = {name: self._method(f"[methods.{name}]", own) for name, own in file.methods.items()}
            if not self.cells():
                raise CgfastError("no method runs in any protocol")
            with at("[published]"):
                self.published = dict(self._published(file))

    def cells(self) -> list[Cell]:
        grid = product(self.seeds, self.methods, self.datasets, self.protocols)
        return [
            Cell(method, dataset, protocol, seed)
            for seed, method, dataset, protocol in grid
            if protocol in self.methods[method].protocols
        ]

    def locate(self, names: Paths) -> list[str]:
        """Paths are relative to the study file."""
        listed = [names] if isinstance(names, str) else names
        return [str(self.path.parent / os.path.expanduser(name)) for name in listed]  # noqa: PTH111 (Path's raises)

    def _dataset(self, place: str, table: Table) -> DatasetSpec:
        with at(place):
            dataset = from_keywords(DatasetSpec, table)
            if table.keys() not in ({"data"}, {"train", "test"}, {"train", "val", "test"}):
                raise CgfastError("give either data, or train and test (and perhaps val)")
        for protocol in self.protocols.values():
            if protocol.scheme.divides != bool(dataset.data):
                raise CgfastError(
                    f"{place} with {protocol.flags.place}: data needs a protocol with one of folds, split and "
                    "hold_out; train and test need one with none of them"
                )
        return dataset

    def _method(self, place: str, table: Table) -> MethodSpec:
        with at(place):
            given = from_keywords(_MethodTable, table)
            if given.pretrain is None and given.init is None and given.baseline is None:
                raise CgfastError('give pretrain, init (which may be "scratch") or baseline')
            if given.pretrain is not None and (given.init or "data" not in given.pretrain):
                raise CgfastError("pretrain needs data, and takes the place of init")
            if given.baseline is None and (given.classifier or given.features):
                raise CgfastError("classifier and features go with baseline")
            if given.baseline == "texture" and (given.pretrain or given.init not in (None, "scratch")):
                raise CgfastError("the baseline texture has no weights, so it takes neither init nor pretrain")
            for protocol in given.protocols or ():
                check_choice("protocol", protocol, list(self.protocols))
            train = _keywords(given.train)
            stage = checked("stage", train.pop("stage", None), DownstreamStage | None)
            return MethodSpec(
                flags=_flags(f"{place} train", train),
                stage=stage,
                pretraining=_pretraining(f"{place} pretrain", given.pretrain) if given.pretrain else None,
                init=given.init,
                protocols=list(self.protocols) if given.protocols is None else given.protocols,
                baseline=given.baseline,
                classifier=given.classifier,
                features=given.features,
            )

    def _published(self, file: _File) -> Iterator[tuple[tuple[str, str, str], float]]:
        for protocol, methods in file.published.items():
            check_choice("protocol", protocol, list(self.protocols))
            for method, datasets in methods.items():
                check_choice("method", method, list(self.methods))
                for dataset, percentage in datasets.items():
                    check_choice("dataset", dataset, list(self.datasets))
                    yield (method, dataset, protocol), checked(f"{protocol}.{method}.{dataset}", percentage, float)


def _read_toml(path: Path) -> Table:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise CgfastError("larger than the limit of 1 MiB for a study file")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise CgfastError(f"not text in UTF-8: {error}") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise CgfastError(f"not TOML: {error}") from error


def _keywords(table: Table) -> Table:
    return {key.replace("-", "_"): value for key, value in table.items()}


def _flags(place: str, values: Table) -> Flags:
    for key in values:
        if key in _SET_BY_STUDY:
            raise CgfastError(f"{key} cannot be given here, as the study sets it")
        if key in _SET_BY_PROTOCOL:
            raise CgfastError(f"{key} cannot be given here; give it in a protocol")
    check_manipulations(from_keywords(Settings, values))
    return Flags(place, values)


def _protocol(place: str, table: Table) -> ProtocolSpec:
    values = _keywords(table)
    with at(place):
        stage = checked("stage", values.pop("stage", "finetune"), DownstreamStage)
        folds = checked("folds", values.pop("folds", None), FoldCount | None)
        split = checked("split", values.pop("split", None), Annotated[float, Meta(ge=0.01, le=0.99)] | None)
        hold_out, group_by = (checked(name, values.pop(name, None), Name | None) for name in ("hold_out", "group_by"))
        scheme = Scheme(folds=folds, split=split, hold_out=hold_out, group_by=group_by)
        return ProtocolSpec(_flags(place, values), stage, scheme)


def _pretraining(place: str, table: Table) -> PretrainingSpec:
    values = _keywords(table)
    data, init = checked("data", values.pop("data"), Paths), checked("init", values.pop("init", None), Name | None)
    return PretrainingSpec(data, init, _flags(place, values))
