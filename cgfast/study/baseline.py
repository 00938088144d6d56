"""`cgfast baseline`: the tables of Kumar and Chennamma and of Rezende et al., and a baseline fitted on all the data."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from cgfast.baselines.classifiers import Fitted, fit
from cgfast.baselines.extractors import TEXTURE, Extractor, extract, texture_columns
from cgfast.baselines.saved import Baseline
from cgfast.baselines.texture import PARTS
from cgfast.data import shortcuts
from cgfast.errors import CgfastError
from cgfast.evaluation.metrics import f_score
from cgfast.files import check_writable, write_json
from cgfast.outputs import FIGURES
from cgfast.runs.folder import RunFolder
from cgfast.runs.model_file import Card
from cgfast.runs.seen import Seen
from cgfast.study import figures
from cgfast.terminal import note
from cgfast.train.folds import Folds, by_group, by_share, measure_together
from cgfast.train.selection import Part

SHARES = (0.5, 0.7, 0.8)
COMBINATIONS = ["+".join(parts) for count in (1, 2, 3) for parts in combinations(PARTS, count)]


def fit_part(name: str, features: np.ndarray, part: Part, seed: int, columns: Any = None) -> Fitted:
    """`features` has a row for each image of the part's dataset."""
    return fit(name, features[part.indices], part.labels_as(part.classes()), part.group_numbers(), seed, columns)


def _score(
    name: str, features: np.ndarray, folds: Folds, seed: int, columns: Any
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The results over all test images, and each fold's probabilities."""
    trains, tests = zip(*folds.values(), strict=True)
    classes = trains[0].classes()
    probabilities = [
        fit_part(name, features, train, seed, columns).probabilities(features[test.indices])
        for train, test in folds.values()
    ]
    results = measure_together(classes, tests, probabilities)
    results["fold_accuracies"] = [
        float((rows.argmax(1) == test.labels_as(classes)).mean())
        for test, rows in zip(tests, probabilities, strict=True)
    ]
    results["f_score"] = f_score(results["macro"]["precision"], results["macro"]["recall"])
    return results, probabilities


def run_baseline(
    extractor: Extractor,
    everything: Part,
    out: Path,
    classifiers: Sequence[str],
    folds: int = 5,
    seed: int = 0,
    init: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score each classifier, then fit the last on everything and save it in `out`."""
    folder, classes = RunFolder(out), everything.labelled_classes()
    if folder.config.exists() or (out.is_dir() and any(out.iterdir()) and not overwrite):
        advice = "" if folder.config.exists() else ", or add --overwrite"
        raise CgfastError(f"{out} is already in use; choose another --out{advice}")
    check_writable(out)
    is_texture = extractor.architecture == TEXTURE
    everything.check_unseen(earlier := Seen.by(None if is_texture else init), f"--init {init}")
    protocols = {
        f"{share * 100:.0f}:{100 - share * 100:.0f}": by_share(everything, share, seed)
        for share in SHARES
        if is_texture
    }
    protocols = protocols or {f"{folds} folds": by_group(everything, folds, seed)}
    subsets = (
        {parts: texture_columns(parts) for parts in COMBINATIONS} if is_texture else {extractor.architecture: None}
    )

    with folder.locked():
        features, rows = extract(extractor, everything.data)[0], []
        for name in classifiers:
            note(f"fitting {name}")
            for protocol, parts in protocols.items():
                for subset, columns in subsets.items():
                    scores, probabilities = _score(name, features, parts, seed, columns)
                    rows.append({"classifier": name, "features": subset, "protocol": protocol} | scores)
        fitted = fit_part(name, features, everything, seed)
        if not is_texture:
            figures.draw(out / FIGURES, fitted, features, everything, probabilities, parts, seed)
        results = {
            "rows": rows,
            "saved": name,
            "metadata_only": shortcuts.metadata_score(everything.data, by_cue=False),
        }
        folder.model.unlink(missing_ok=True)
        write_json(folder.results, results)
        (everything.seen() | earlier).save(folder)
        card = Card(
            "baseline",
            name,
            extractor.architecture,
            classes,
            extractor.size,
            "whole",
            "center",
            **everything.card_facts(),
        )
        Baseline(extractor, fitted).save(folder.model, card)
    return results
