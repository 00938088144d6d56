import shutil

import pytest

from tests.helpers import encode, picture, pillow, write


@pytest.fixture
def confounded(tmp_path):
    for n in range(40):
        quality = 95 if n % 2 else 70
        write(tmp_path / f"set/{'cg' if n % 2 else 'photo'}/{n}.jpg", encode(picture(n, 40 + n // 2), quality=quality))
    return tmp_path / "set"


def test_a_shortcut_is_named_and_its_remedy_works(confounded, tmp_path, cli):
    write(confounded / "rare/only.jpg", encode(picture(99)))
    (found,) = cli("inspect", confounded, "--json").objects
    assert found["metadata_only"]["balanced_accuracy"] > 0.95
    assert found["by_class"]["cg"]["jpeg_quality"] == {"min": 95, "median": 95, "max": 95}
    text = cli("inspect", confounded).out
    assert "could cheat" in text and "JPEG quality (--jpeg-quality Q)" in text and "image size (" not in text
    cli("convert", confounded, tmp_path / "x.beton", "--jpeg-quality", 70)
    assert cli("inspect", tmp_path / "x.beton", "--json").objects[0]["warning"] is None


def test_duplicates_go_by_pixels(confounded, tmp_path, cli):
    write(tmp_path / "other/a.png", encode(pillow(confounded / "cg/1.jpg"), "PNG"))
    shutil.copy(tmp_path / "other/a.png", tmp_path / "other/b.png")
    write(tmp_path / "other/c.png", encode(picture(99), "PNG"))
    cli("convert", confounded, tmp_path / "small.beton", "--short-side", 16)
    (found,) = cli("inspect", tmp_path / "other", tmp_path / "small.beton", "--json").objects
    assert found["duplicates"] == [["a.png", "b.png"]] and found["shared"][0]["images"] == ["a.png", "b.png"]
    assert found["others"][0]["shared"][0]["images"] == ["cg/1.jpg"]


@pytest.mark.full
def test_the_real_set_is_confounded(shared, cli):
    (found,) = cli("inspect", shared / "data/cg-vs-photo", "--json").objects
    assert found["samples"] == 491 and found["metadata_only"]["balanced_accuracy"] > 0.95
    assert "image size" in found["warning"]
