"""A study file: methods x datasets x protocols x seeds. docs/studies.md describes the format."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from itertools import product
from pathlib import Path
from typing import Any

from cgfast.errors import CgfastError, check_choice, check_range
from cgfast.runs.config import Config

METRICS = ("accuracy", "balanced_accuracy", "auc")
MAX_FILE_BYTES = 1 << 20
NUMBER = (int, float)
_SET_BY_STUDY = ("stage", "data", "val_data", "out", "init", "seed", "folds", "hold_out", "max_steps", "overwrite")
_SETTINGS = dict.fromkeys((each.name for each in fields(Config) if each.name not in _SET_BY_STUDY), object)
_KEYS: dict[str, dict[str, Any]] = {
    "study": {"title": str, "seeds": list, "metric": str}
    | dict.fromkeys(("defaults", "methods", "datasets", "protocols", "published"), dict),
    "methods": {"pretrain": dict, "init": str, "train": dict, "protocols": list}
    | dict.fromkeys(("baseline", "classifier", "features"), str),
    "datasets": dict.fromkeys(("data", "train", "val", "test"), (str, list)),
    "protocols": {"stage": str, "folds": int, "split": float} | _SETTINGS,
    "pretrain": {"data": (str, list), "init": str} | _SETTINGS,
}

Table = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    method: str
    dataset: str
    protocol: str
    seed: int

    def __str__(self) -> str:
        return f"{self.method}, {self.dataset}, {self.protocol}, seed {self.seed}"


@contextmanager
def at(place: object) -> Iterator[None]:
    """Say where in the study an error lies."""
    try:
        yield
    except CgfastError as error:
        raise CgfastError(f"{place}: {error}") from error


def _checked(table: Any, keys: Mapping[str, Any]) -> Table:
    if not isinstance(table, dict):
        raise CgfastError(f"must be a table, not {table!r}")
    table = {key.replace("-", "_"): value for key, value in table.items()}
    for key, value in table.items():
        check_choice("key", key, keys)
        if not isinstance(value, keys[key]):
            raise CgfastError(f"{key} has the wrong type: {value!r}")
    return table


class Study:
    """Reading one checks all that can be checked without the data."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with at(path):
            if path.stat().st_size > MAX_FILE_BYTES:
                raise CgfastError("larger than the limit of 1 MiB for a study file")
            try:
                top = _checked(tomllib.loads(path.read_text(encoding="utf-8-sig")), _KEYS["study"])
            except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
                raise CgfastError(f"not TOML in UTF-8: {error}") from error
            self.title: str = top.get("title", path.stem)
            self.metric: str = top.get("metric", "accuracy")
            self.seeds: list[int] = top.get("seeds", [0])
            check_choice("metric", self.metric, METRICS)
            if not self.seeds or any(type(seed) is not int or self.seeds.count(seed) > 1 for seed in self.seeds):
                raise CgfastError(f"seeds must be a list of different whole numbers: {self.seeds!r}")
            with at("[defaults]"):
                self.defaults = _checked(top.get("defaults", {}), _SETTINGS)
            self.protocols, self.datasets, self.methods = (
                self._section(top, name) for name in ("protocols", "datasets", "methods")
            )
            for name, method in self.methods.items():
                with at(f"[methods.{name}]"):
                    self._check_method(method)
            for (dataset, places), (protocol, settings) in product(self.datasets.items(), self.protocols.items()):
                with at(f"[datasets.{dataset}] with [protocols.{protocol}]"):
                    _check_division(places, settings)
            with at("[published]"):
                self.published = dict(self._published(top.get("published", {})))

    def _section(self, top: Table, section: str) -> dict[str, Table]:
        if not top.get(section):
            raise CgfastError(f"there is no [{section}.NAME]")
        tables = {}
        for name, table in top[section].items():
            with at(f"[{section}.{name}]"):
                tables[name] = _checked(table, _KEYS[section])
        return tables

    def _check_method(self, method: Table) -> None:
        method["train"] = _checked(method.get("train", {}), _SETTINGS | {"stage": str})
        if "pretrain" in method:
            method["pretrain"] = _checked(method["pretrain"], _KEYS["pretrain"])
            if "init" in method or "data" not in method["pretrain"]:
                raise CgfastError("pretrain needs data, and takes the place of init")
        elif "init" not in method and "baseline" not in method:
            raise CgfastError('give pretrain, init (which may be "scratch") or baseline')
        if "baseline" in method:
            check_choice("baseline", method["baseline"], ("texture", "deep"))
        elif {"classifier", "features"} & method.keys():
            raise CgfastError("classifier and features go with baseline")
        for protocol in method.get("protocols", ()):
            check_choice("protocol", protocol, list(self.protocols))

    def _published(self, published: Table) -> Iterator[tuple[tuple[str, str, str], float]]:
        def entries(table: Any, kind: str, names: Table) -> Any:
            for name in table if isinstance(table, dict) else [table]:
                check_choice(kind, name, list(names))
            return dict.items(table) if isinstance(table, dict) else ()

        for protocol, methods in entries(published, "protocol", self.protocols):
            for method, datasets in entries(methods, "method", self.methods):
                for dataset, figure in entries(datasets, "dataset", self.datasets):
                    if not isinstance(figure, NUMBER):
                        raise CgfastError(f"{protocol}.{method}.{dataset} must be a percentage, not {figure!r}")
                    yield (method, dataset, protocol), figure

    def cells(self) -> list[Cell]:
        grid = product(self.seeds, self.methods, self.datasets, self.protocols)
        return [Cell(m, d, p, seed) for seed, m, d, p in grid if p in self.methods[m].get("protocols", self.protocols)]

    def locate(self, names: Any) -> list[str]:
        """Paths are relative to the study file."""
        return [
            str(self.path.parent / Path(str(name)).expanduser())
            for name in ([names] if isinstance(names, str) else names)
        ]


def _check_division(dataset: Table, protocol: Table) -> None:
    divisions = {"folds", "split"} & protocol.keys()
    if dataset.keys() not in ({"data"}, {"train", "test"}, {"train", "val", "test"}):
        raise CgfastError("give either data, or train and test (and perhaps val)")
    if len(divisions) != ("data" in dataset):
        raise CgfastError("data needs a protocol with one of folds and split; train and test need one with neither")
    check_range("folds", protocol.get("folds", 2), 2, 1000)
    check_range("split", protocol.get("split", 0.5), 0.01, 0.99)
