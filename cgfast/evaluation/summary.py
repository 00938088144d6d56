"""Results in words and rows, the same for the terminal and the report."""

from typing import Any

from cgfast.data import shortcuts

Results = dict[str, Any]


def _cells(row: Results, *keys: str) -> list[str]:
    return ["-" if row.get(key) is None else f"{row[key]:.3f}" for key in keys]


def headline(results: Results) -> list[tuple[str, str]]:
    accuracy, balanced, auc = _cells(results, "accuracy", "balanced_accuracy", "auc")
    lines = [
        ("Samples", f"{results['samples']:,}"),
        ("Accuracy", "{} (95% interval {:.3f} to {:.3f})".format(accuracy, *results["accuracy_interval"])),
        ("Balanced accuracy", balanced),
        ("AUC", auc),
        ("Calibration error", f"{results['calibration']['expected_error']:.3f}"),
    ]
    if score := results.get("metadata_only"):
        lines.append(("Metadata alone", f"{score['balanced_accuracy']:.3f} balanced accuracy"))
    if (sampling := results.get("sampling", {})).get("fraction", 1) < 1:
        lines.append(("Trained on", "{fraction:.0%} of the labels, sampled by {by}".format(**sampling)))
    return lines


def class_table(results: Results) -> list[list[str]]:
    rows = [
        *results["by_class"].items(),
        ("(macro)", results["macro"] | {key: results[key] for key in ("samples", "auc")}),
    ]
    return [
        ["class", "samples", "precision", "recall", "F-score", "AUC"],
        *([name, f"{row['samples']:,}", *_cells(row, "precision", "recall", "f_score", "auc")] for name, row in rows),
    ]


def robustness_table(results: Results) -> list[list[str]]:
    keys = ("accuracy", "balanced_accuracy", "auc")
    return [
        ["change", "level", "accuracy", "balanced", "AUC"],
        *([row["change"], str(row["level"]), *_cells(row, *keys)] for row in results.get("robustness", ())),
    ]


def cautions(results: Results) -> list[str]:
    found = ["These figures are of models that are paused, not finished."] if results.get("paused") else []
    if results.get("metadata_only") and (warning := shortcuts.warning(results["metadata_only"])):
        found.append(f"{warning} cgfast inspect names the cues; cgfast evaluate --robustness scores without them.")
    overlap = results.get("overlap") or {}
    if overlap.get("training_images") or overlap.get("training_groups"):
        found.append(
            "{training_images:,} test images were trained on, and {training_groups:,} belong to groups that were: "
            "these figures flatter.".format(**overlap)
        )
    if overlap.get("validation_images") and results["calibrated"]:
        found.append(f"{overlap['validation_images']:,} test images set the temperature, so the calibration flatters.")
    return found
