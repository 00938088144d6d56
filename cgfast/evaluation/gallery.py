"""A page of unlabelled images, those most likely rendered first. Its template is gallery.html.jinja."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import tee
from pathlib import Path
from typing import Any

from cgfast.errors import CgfastError
from cgfast.evaluation.detector import Detector, Prediction
from cgfast.evaluation.inputs import Input, expand
from cgfast.evaluation.page import thumbnail_url, write_page
from cgfast.evaluation.settings import VerdictSettings
from cgfast.machine import cores, ordered_map

MOST_IMAGES = 500
MOST_UNREADABLE = 200


@dataclass(order=True, frozen=True)
class _Judged:
    score: float
    """The probability of all classes but the photographs'."""
    tiebreak: tuple[float, int]
    prediction: Prediction = field(compare=False)
    source: Input = field(compare=False)


class Gallery:
    """Counts every image, and keeps only those that the page will show, without their pixels."""

    def __init__(self, detector: Detector, settings: VerdictSettings) -> None:
        self._detector, self._settings = detector, settings
        self._photo = detector.classes[detector.photo_class(settings.photo_class)]
        self._highest: list[_Judged] = []
        self._unreadable: list[Prediction] = []
        self._verdicts: Counter[str | None] = Counter()
        self._errors = self._warnings = 0

    def stream(self, images: Any, path: Path, run_name: str) -> Iterator[Prediction]:
        """What `Detector.stream` yields. After the last, the page is written to `path`."""
        to_judge, sources = tee(expand(images, self._detector.processing))
        predictions = self._detector.stream(to_judge, self._settings.false_alarm, self._settings.photo_class)
        for prediction, source in zip(predictions, sources, strict=True):
            self._add(prediction, source)
            yield prediction
        self._write(path, run_name)

    def _write(self, path: Path, run_name: str) -> None:
        shown = sorted(self._highest, reverse=True)
        counts = [(f"Judged {label}", count) for label, count in self._verdicts.most_common()]
        counts += [("With a warning", self._warnings), ("Could not be read", self._errors)]
        write_page(
            path,
            "gallery.html.jinja",
            self._detector.card,
            run=run_name,
            scoring=self._detector.scoring,
            calibrated=self._detector.temperature is not None,
            false_alarm=self._settings.false_alarm,
            photo=self._photo,
            is_pretext=bool(self._detector.card.task),
            judged=self._verdicts.total(),
            counts=[(name, f"{count:,}") for name, count in counts if count],
            errors=self._errors,
            unreadable=self._unreadable,
            shown=list(zip(shown, ordered_map(_thumbnail, shown, cores()), strict=True)),
        )

    def _add(self, prediction: Prediction, source: Input) -> None:
        if prediction.error:
            self._errors += 1
            if len(self._unreadable) < MOST_UNREADABLE:
                self._unreadable.append(prediction)
            return
        self._verdicts[prediction.label] += 1
        self._warnings += bool(prediction.warning)
        score = sum(value for name, value in prediction.probabilities.items() if name != self._photo)
        # Scores that round to 1 still differ in the photographs' probability. Equal images keep their order.
        tiebreak = -prediction.probabilities[self._photo], -self._verdicts.total()
        heapq.heappush(self._highest, _Judged(score, tiebreak, prediction, source))
        if len(self._highest) > MOST_IMAGES:
            heapq.heappop(self._highest)


def _thumbnail(image: _Judged) -> str | None:
    """None if the file has gone since it was judged."""
    try:
        return thumbnail_url(image.source.load())
    except CgfastError:
        return None
