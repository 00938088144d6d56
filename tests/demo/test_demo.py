import csv

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.feature import graycomatrix

from cgfast import Augment
from cgfast.demo.images import write_images
from cgfast.demo.preview import chain_panels, co_occurrences
from tests.helpers import encode, finish, picture, pillow, python


def test_co_occurrences_match_scikit_image():
    channel = picture(0)[..., 1]
    assert np.array_equal(co_occurrences(channel), graycomatrix(channel, [1], [0])[..., 0, 0])


def test_preview(cli, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("preview", toy / "test/cg/00.jpg")
    assert np.asarray(Image.open("00-preview.png")).std() > 30
    cli("preview", toy / "test/cg/00.jpg", fails="--overwrite")


def test_each_draw_of_a_chain_says_what_was_done():
    image = torch.from_numpy(picture(0)[None]).permute(0, 3, 1, 2)
    _, *draws = chain_panels(Augment("jpeg(p=0.5)"), image, seed=0)
    assert 0 < sum(panel.title[1] == "unchanged" for panel in draws) < len(draws)
    for (_, done), changed in draws:
        expected = picture(0) if done == "unchanged" else pillow(encode(picture(0), quality=int(done.split()[-1])))
        assert np.array_equal(changed[0].permute(1, 2, 0), expected)


def test_no_source_is_on_both_sides(tmp_path):
    write_images(tmp_path, scenes=2)
    labelled, photos = (
        list(csv.DictReader((tmp_path / name).read_text().splitlines())) for name in ("labelled.csv", "photos.csv")
    )
    tested = {row["group"] for row in labelled if row["split"] == "test"}
    assert len(tested) == 4 and not tested & {row["group"] for row in labelled + photos if row.get("split") != "test"}
    assert np.asarray(Image.open(tmp_path / "images/cg/scene01-00.jpg")).std() > 10


@pytest.mark.full
def test_the_demo_runs(tmp_path):
    output = finish(python("-m", "cgfast", "demo", "--quick", cwd=tmp_path))
    assert "$ torchrun" in output and "Balanced accuracy" in output and "toy" in output
    assert (tmp_path / "cgfast-demo/report.html").exists()
