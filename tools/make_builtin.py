"""Make the built-in detector again: the default probe on many-sources, without its backbone, and its card.

    python tools/make_builtin.py --data ../shared/data/many-sources

--data has a manifest.csv with a source column, and a CREDITS.md with a table of source, label and credit.
"""

import argparse
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from cgfast import CgfastError, open_dataset, train
from cgfast.evaluation.results import CrossValidation
from cgfast.models.network import backbone_only
from cgfast.runs.card import BackboneNote
from cgfast.runs.folder import RunFolder
from cgfast.runs.model_file import BUILTIN_FOLDER, read_model, save_model
from cgfast.runs.shared_backbone import checksum_of

FOLDS = 5


def about(scores: CrossValidation, sources: int) -> list[str]:
    """`predict` prints the first paragraph."""
    renders, photos = scores.by_class["cg"], scores.by_class["photo"]
    return [
        "The built-in detector tells renders and game frames from photographs. It is not a detector of AI-generated "
        "images, and its verdict is not proof.",
        f"It is a linear head on OpenAI's CLIP ViT-B/16 (Radford et al. 2021), trained on {renders.samples} renders "
        f"and game frames and {photos.samples} photos from {sources} public sources. The images were model-labelled, "
        "each by its source. They belong to their authors; CARD.md, beside the head in the package, credits each "
        "source.",
        f"In {FOLDS} folds by source it scores a balanced accuracy of {scores.balanced_accuracy:.3f} and an AUC of "
        f"{scores.auc:.3f}, and calls {1 - photos.recall:.1%} of the photos rendered. Its recipe was chosen on other "
        "folds of the same images, and the backbone may have met these public images in its own training, so new "
        "images may score lower.",
        "It sees only the central square, at 224 pixels. It was not tested on drawings, edited photos, composites, "
        "photos of screens, or images made to deceive it.",
    ]


def read_credits(path: Path, sources: set[str]) -> list[str]:
    """As rows of a table."""
    rows = ([cell.strip() for cell in line.split("|")[1:4]] for line in path.read_text("utf-8").splitlines())
    credited = {row[0]: row for row in rows if row and row[0] in sources}
    if missing := sources - credited.keys():
        raise CgfastError(f"{path} does not credit {min(missing)}")
    return [f"| {' | '.join(row)} |" for row in credited.values()]


def make(data: Path, out: RunFolder, scratch: Path) -> None:
    sources = set(open_dataset(data).catalog.columns["source"])
    credited = read_credits(data / "CREDITS.md", sources)
    scores = train.linear(data, scratch / "folds", folds=FOLDS, group_by="source").cross_validation
    run = RunFolder(train.linear(data, scratch / "whole").path)
    weights, card = read_model(run.model)
    published = BackboneNote("published", checksum_of(backbone_only(weights)))
    card = replace(card, backbone=published, about=about(scores, len(sources)), identity=None)

    out.path.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(run.seen, out.seen)
    shutil.copyfile(run.validation, out.validation)
    save_model(out.model, weights, card)
    table = "\n".join(["| Source | Label | Credit |", "|---|---|---|", *credited])
    page = "\n\n".join(["# The built-in detector", *card.about, "## Credits", table])
    (out.path / "CARD.md").write_text(page + "\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=BUILTIN_FOLDER)
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            make(args.data, RunFolder(args.out), Path(scratch))
    except (CgfastError, OSError) as error:
        sys.exit(f"make_builtin: {error}")
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
