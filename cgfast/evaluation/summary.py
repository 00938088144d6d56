"""Results in words and rows, the same for the terminal and the report."""

from itertools import islice

from cgfast.data import shortcuts
from cgfast.evaluation.results import CrossValidation, Evaluation, MetadataScore
from cgfast.text import figure, some

MOST_VALUES = 200

Table = list[list[str]]
"""The first row is the header."""


def headline(results: Evaluation | CrossValidation) -> list[tuple[str, str]]:
    low, high = results.accuracy_interval
    lines = [
        ("Samples", f"{results.samples:,}"),
        ("Accuracy", f"{results.accuracy:.3f} (95% interval {low:.3f} to {high:.3f})"),
        ("Balanced accuracy", figure(results.balanced_accuracy)),
        ("AUC", figure(results.auc)),
        ("Calibration error", figure(results.calibration.expected_error)),
    ]
    if results.metadata_only:
        lines.append(("Metadata alone", f"{results.metadata_only['balanced_accuracy']:.3f} balanced accuracy"))
    if results.sampling.fraction < 1:
        lines.append(("Trained on", str(results.sampling)))
    return lines


def class_table(results: Evaluation | CrossValidation) -> Table:
    rows = [["class", "samples", "precision", "recall", "F-score", "AUC"]]
    for name, own in results.by_class.items():
        rows.append([name, f"{own.samples:,}", *map(figure, (own.precision, own.recall, own.f_score, own.auc))])
    macro = results.macro
    means = macro.precision, macro.recall, macro.f_score, results.auc
    return [*rows, ["(macro)", f"{results.samples:,}", *map(figure, means)]]


def robustness_table(results: Evaluation) -> Table:
    rows = [["change", "level", "accuracy", "balanced", "AUC"]]
    for row in results.robustness:
        rows.append([row.change, str(row.level), *map(figure, (row.accuracy, row.balanced_accuracy, row.auc))])
    return rows


def fold_table(results: CrossValidation) -> Table:
    rows = [["held out", "images", "accuracy", "balanced", "AUC"]]
    for fold in results.folds:
        rows.append([fold.held_out, str(fold.samples), *map(figure, (fold.accuracy, fold.balanced_accuracy, fold.auc))])
    return rows


def value_table(results: Evaluation | CrossValidation) -> Table:
    rows = [[str(results.by), "balanced", "wrong", "samples", "AUC", "p(true class)", "classes"]]
    for value, own in islice(results.by_value.items(), MOST_VALUES):
        balanced, *others = map(figure, (own.balanced_accuracy, own.auc, own.true_class_probability))
        counts = f"{own.mistakes:,}", f"{own.samples:,}"
        rows.append([value or "(empty)", balanced, *counts, *others, some(own.samples_by_class)])
    if (more := len(results.by_value) - MOST_VALUES) > 0:
        rows.append([f"({more:,} more in the JSON)", *[""] * (len(rows[0]) - 1)])
    return rows


def tables(results: Evaluation | CrossValidation) -> list[Table]:
    found = [class_table(results)]
    if results.by_value:
        found.append(value_table(results))
    if isinstance(results, Evaluation) and results.robustness:
        found.append(robustness_table(results))
    return found


def shortcut_cautions(score: MetadataScore | None) -> list[str]:
    if score and (warning := shortcuts.warning(score)):
        return [f"{warning} cgfast inspect names the cues; evaluating with `robustness=True` scores without them."]
    return []


def cautions(results: Evaluation | CrossValidation) -> list[str]:
    found = shortcut_cautions(results.metadata_only)
    if isinstance(results, CrossValidation):
        return ["These figures are of models that are paused, not finished.", *found] if results.paused else found
    if (overlap := results.overlap) is None:
        return [*found, "What the model was trained on is not known in full, so these figures may flatter."]
    if overlap.training_images or overlap.training_groups:
        found.append(
            f"{overlap.training_images:,} test images were trained on, and {overlap.training_groups:,} belong to "
            "groups that were: these figures flatter."
        )
    if overlap.pretraining_images:
        found.append(
            f"{overlap.pretraining_images:,} test images were among the photos of pretraining, without labels."
        )
    if overlap.validation_images and results.calibrated:
        found.append(f"{overlap.validation_images:,} test images set the temperature, so the calibration flatters.")
    return found
