"""cgfast features, cgfast baseline and cgfast study."""

import argparse
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from cgfast.cli.common import Args, Commands, command, figure, print_json, switch
from cgfast.errors import check_range
from cgfast.terminal import note, show, table

if TYPE_CHECKING:
    from cgfast.baselines.extractors import Extractor


def _extractor_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("kind", choices=("texture", "deep"))
    add("data", metavar="DATA", nargs="+")
    add("--out", type=Path, required=True)
    add("--init", help="deep: a run, a weights file, timm:NAME or scratch; default: timm:resnet50.tv_in1k")
    add("--model", help="deep: the architecture, where --init does not give it")
    add("--size", metavar="N", type=int, default=224, help="deep: the whole image is resized to this square")
    add("--device", default="auto", help="cpu, cuda or cuda:N")
    add("--precision", choices=("fp32", "bf16", "fp16", "auto"), default="fp32", help="half is faster, to 2 digits")
    add("--seed", type=int, default=0)
    switch(parser, "--overwrite", "replace --out")


def register(commands: Commands) -> None:
    _extractor_options(command(commands, "features", features))

    _extractor_options(parser := command(commands, "baseline", baseline))
    names = "softmax, knn, xgboost, linear-svm, rbf-svm"
    parser.add_argument(
        "--classifier", nargs="+", help=f"any of {names}; the last is saved. Default: texture the last, deep all"
    )
    parser.add_argument("--folds", metavar="K", type=int, default=5, help="deep: folds by group")
    switch(parser, "--json", "print one JSON object")

    parser = command(commands, "study", study)
    parser.add_argument("file", metavar="STUDY.toml", type=Path)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/studies"), help="studies that share it share pretraining"
    )
    parser.add_argument(
        "--cell", metavar="N", type=int, help="run only this cell, counting from 0, as a job of an array"
    )
    switch(parser, "--list", "check the study and list its cells, running nothing")
    switch(parser, "--dry-run", "show each cell's steps, GPU memory and hours, timing a few steps; write nothing")


def _extractor(args: Args) -> "Extractor":
    from cgfast.baselines.extractors import Deep, Texture
    from cgfast.loading.transfer import resolve_device

    if args.kind == "texture":
        return Texture()
    check_range("--size", args.size, 8, 4000)
    return Deep.from_init(args.init, args.model, args.size, resolve_device(args.device), args.precision, args.seed)


def features(args: Args) -> None:
    """Write each image's colour and texture features, or a backbone's, to an .npz file."""
    from cgfast.baselines.extractors import extract
    from cgfast.data.opening import open_dataset
    from cgfast.files import check_new, save_arrays

    check_new(args.out, args.overwrite)
    data = open_dataset(args.data, "all", check=False)
    rows, kept = extract(_extractor(args), data)
    paths = [data.paths[index] for index in kept]
    save_arrays(args.out, features=rows, labels=data.labels[kept], paths=paths, classes=data.classes)
    show(f"wrote {args.out}: {rows.shape[0]:,} x {rows.shape[1]:,} features")


def baseline(args: Args) -> None:
    """Score shallow classifiers on texture or deep features, and save one for evaluate and predict."""
    from cgfast.baselines.classifiers import CLASSIFIERS, XGBOOST_INSTALL, check_classifier
    from cgfast.data.opening import open_dataset
    from cgfast.evaluation.summary import cautions
    from cgfast.study.baseline import run_baseline
    from cgfast.train.selection import whole

    check_range("--folds", args.folds, 2, 1000)
    names = args.classifier or list(CLASSIFIERS[-1:] if args.kind == "texture" else CLASSIFIERS)
    if not args.classifier and "xgboost" in names and not find_spec("xgboost"):
        note(f"leaving out xgboost, which is not installed: {XGBOOST_INSTALL}")
        names.remove("xgboost")
    for name in names:
        check_classifier(name)
    everything = whole(open_dataset(args.data, "train"))
    results = run_baseline(
        _extractor(args), everything, args.out, names, args.folds, args.seed, args.init, args.overwrite
    )
    if args.json:
        print_json(results)
        return
    rows = [
        [row[key] for key in ("classifier", "features", "protocol")]
        + [figure((row["macro"] | row)[key]) for key in ("accuracy", "precision", "recall", "f_score", "auc")]
        for row in results["rows"]
    ]
    print(table(("classifier", "features", "split", "accuracy", "precision", "recall", "F-score", "AUC"), rows))
    for line in (*cautions(results), f"Saved {results['saved']}, fitted on all the images, in {args.out}."):
        show(line)


def study(args: Args) -> int:
    """Run a grid of methods, datasets, protocols and seeds, and write its tables."""
    from cgfast.study.spec import Study

    spec = Study(args.file)

    from cgfast.study.runner import run_study

    text, failures = run_study(spec, args.out, args.cell, args.list, args.dry_run)
    print(text)
    if failures:
        note(f"cgfast: {failures} cell(s) failed; the same command tries them again")
    return 1 if failures else 0
