"""cgfast convert and cgfast inspect."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import Positional, arg

import cgfast
from cgfast.cli.commands import as_flags
from cgfast.cli.common import DataPaths, Paths, UsageError
from cgfast.cli.terminal import show, show_json
from cgfast.data.settings import ConvertSettings, InspectSettings
from cgfast.flags import Switch, unset
from cgfast.keywords import to_keywords
from cgfast.text import some, table

if TYPE_CHECKING:
    from cgfast.data.inspection import Profile, Summary

MOST_CLASSES = 30


@dataclass(frozen=True)
class Convert:
    # With the sources as one list, tyro would take OUT for one of them whenever a flag follows.
    first_path: Annotated[Path, Positional, arg(metavar="SRC")]
    """A folder, manifest, list, archive or dataset."""
    more_paths: Annotated[Paths, Positional, unset("[SRC ...] OUT")]
    """Any more of those, then the dataset to write; with splits, OUT-train, OUT-val and OUT-test."""
    conversion: ConvertSettings

    def run(self) -> None:
        if not self.more_paths:
            raise UsageError("OUT is required; the order is: cgfast convert SRC OUT")
        *sources, out = self.first_path, *self.more_paths
        for written in cgfast.convert(sources, out, **to_keywords(self.conversion)).datasets:
            classes = f"{len(written.classes):,} classes ({some(written.classes)})" if written.classes else "unlabelled"
            show(f"{written.path}: {written.images:,} images, {classes}")
            if written.progressive:
                show(
                    f"  progressive JPEGs, stored as they are: {written.progressive:,}. Most would load faster if "
                    "converted with jpegtran installed (apt install libjpeg-turbo-progs)"
                )


@dataclass(frozen=True)
class Inspect:
    paths: Positional[DataPaths]
    """Datasets, folders or manifests; with several, what they share is shown too."""
    inspection: InspectSettings
    json: Switch = False
    """Print one JSON object; further datasets are in its list "others"."""

    def run(self) -> None:
        if not self.paths:
            raise UsageError("DATA is required")
        facts = cgfast.inspect(self.paths, **to_keywords(self.inspection))
        if not self.json:
            for summary in (facts, *facts.others):
                _show_summary(summary)
            return
        fields = asdict(facts)
        for each in (fields, *fields["others"]):
            each["warning"] = as_flags(each["warning"]) if each["warning"] else None
        show_json(fields)


def _profile_row(name: str, profile: "Profile") -> list[str]:
    spreads = profile.width, profile.height, profile.jpeg_quality
    cells = [f"{spread.median} ({spread.min}-{spread.max})" if spread else "-" for spread in spreads]
    formats = ", ".join(f"{file_format} {count:,}" for file_format, count in profile.formats.items())
    return [name, f"{profile.samples:,}", *cells, formats]


def _show_summary(summary: "Summary") -> None:
    classes = f"{len(summary.classes):,} classes" if summary.classes else "unlabelled"
    groups = f", {summary.groups:,} groups" if summary.groups else ""
    show(f"{summary.name}: {summary.samples:,} images, {classes}{groups}")
    profiles = [*list(summary.by_class.items())[:MOST_CLASSES], ("(all)", summary)]
    header = "class", "images", "width", "height", "JPEG quality", "formats"
    print(table(header, [_profile_row(name, profile) for name, profile in profiles]))
    changes = as_flags(str(summary.processing))
    show(f"Changes to pixels: {changes}. JPEGs with tiles: {summary.conversion.get('tiled', 0):,}.")
    if summary.columns:
        show(f"Columns: {some(summary.columns, 12)}.")
    _show_copies("Exact duplicates", summary.duplicates, " = ")
    _show_copies("Near copies", summary.near_copies, " ~ ")
    for shared in summary.shared:
        images, near = shared["images"], [" ~ ".join(pair) for pair in shared["near_copies"]]
        counts = f"{len(images):,} images, {len(near):,} near copies and {len(shared['groups']):,} groups"
        examples = some(images or near or shared["groups"], 3)
        show(f"Also in {shared['with']}: {counts}" + (f" ({examples})" if examples else ""))
    if summary.warning:
        show(as_flags(summary.warning))
    elif score := summary.metadata_only:
        accuracy, chance = score["balanced_accuracy"], score["chance"]
        show(f"Metadata alone scores {accuracy:.2f} balanced accuracy (chance is {chance:.2f}).")
    if summary.verified:
        show(f"Verified: {summary.verified}.")


def _show_copies(title: str, sets: list[list[str]], sign: str) -> None:
    examples = [sign.join(paths if len(paths) <= 3 else [*paths[:3], "..."]) for paths in sets]
    show(f"{title}: {len(sets):,} sets ({some(examples, 3)})" if sets else f"No {title.lower()}.")
