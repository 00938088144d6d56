"""The real FFCV and DALI read what cgfast writes, and cgfast reads what they write."""

import sys
from pathlib import Path

import numpy as np
import pytest

import cgfast
from cgfast.bench.peers.loaders import forking
from cgfast.data.convert import convert
from cgfast.data.store import beton, shards
from tests.helpers import distance, encode, finish, picture, pillow, python, write

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def source(tmp_path):
    """One size, so that FFCV's plain decoder returns whole images."""
    for n in range(60):
        pixels = picture(n, 72, 96)
        data = (
            encode(pixels, "PNG")
            if n % 5 == 0
            else encode(pixels, subsampling=n % 3, progressive=n % 4 == 0, quality=90)
        )
        write(tmp_path / f"set/class{n % 3}/{n:02}.jpg", data)
    write(tmp_path / "set/class0/broken.jpg", b"")
    return tmp_path / "set"


@pytest.mark.parametrize("os_cache", [True, False])
def test_ffcv_reads_our_beton(source, tmp_path, monkeypatch, os_cache):
    import ffcv

    monkeypatch.setattr(beton, "FIRST_PAGE_BYTES", 1 << 14)
    monkeypatch.setattr(beton, "MAX_PADDING", 0.9)
    convert(source, out := tmp_path / "x.beton")
    data, reader, whole = cgfast.open_dataset(out), ffcv.reader.Reader(str(out)), out.read_bytes()
    assert list(reader.handlers) == ["image", "label"] and len(whole) > 4 * reader.page_size
    for index, start, size in reader.alloc_table.tolist():
        assert whole[start : start + size] == data.stored(index).tobytes()
    index = 0
    for images, labels in ffcv.Loader(str(out), 7, 2, os_cache=os_cache, drop_last=False):
        for image, label in zip(images.numpy(), labels.flatten().tolist(), strict=True):
            expected = pillow(source / data.paths[index])
            assert label == data.labels[index] == int(data.paths[index][5])
            if data.samples["mode"][index]:
                assert np.array_equal(image, expected)
            assert distance(image, expected) <= 25 and np.abs(image - expected.astype(int)).mean() < 2  # its fast DCT
            index += 1
    assert index == 60


@pytest.mark.parametrize("mode", ["raw", "jpg"])
def test_we_read_ffcvs_beton(tmp_path, cli, mode):
    from ffcv.fields import FloatField, IntField, RGBImageField
    from ffcv.fields.rgb_image import encode_jpeg
    from ffcv.writer import DatasetWriter

    samples = [(n % 3, picture(n, 30 + n, 70 - n)) for n in range(30)]
    fields = {"y": IntField(), "x": RGBImageField(mode)}
    with forking():
        DatasetWriter(str(out := tmp_path / "x.beton"), fields, num_workers=2).from_indexed_dataset(
            samples, chunksize=4
        )
    data = cgfast.open_dataset(out)
    assert data.classes == ["0", "1", "2"] and data.labels.tolist() == [label for label, _ in samples]
    for index, (_, pixels) in enumerate(samples):
        stored = (pixels if mode == "raw" else encode_jpeg(pixels, 90)).tobytes()
        assert data.stored(index).tobytes() == stored
        assert np.array_equal(data.image(index), pixels if mode == "raw" else pillow(stored))
    assert cli("inspect", out, "--verify", "--json").objects[0]["samples"] == 30

    with forking():
        DatasetWriter(str(other := tmp_path / "y.beton"), {"x": FloatField()}, num_workers=1).from_indexed_dataset(
            [(1.0,)]
        )
    cli("inspect", other, fails="RGBImageField")


def test_dali_reads_our_shards(source, tmp_path, monkeypatch):
    from nvidia.dali import Pipeline, fn

    monkeypatch.setattr(shards, "SAMPLES_PER_SHARD", 25)
    convert(source, out := tmp_path / "shards", format="dali")
    data, tars = cgfast.open_dataset(out), sorted(map(str, out.glob("*.tar")))
    for tar in tars:
        finish(python(Path(sys.executable).with_name("wds2idx"), tar, tmp_path / "theirs.idx"))
        assert (tmp_path / "theirs.idx").read_text() == Path(tar).with_suffix(".idx").read_text()

    with Pipeline(60, 2, None) as pipeline:
        indexes = sorted(map(str, out.glob("*.idx")))
        files, labels = fn.readers.webdataset(
            paths=tars, index_paths=indexes, ext=["jpg;ppm", "cls"], missing_component_behavior="error"
        )
        pipeline.set_outputs(files, labels, fn.decoders.image(files, device="cpu"))
    files, labels, images = pipeline.run()
    seen = []
    for n in range(60):
        index = int(files[n].source_info().rpartition(":")[2][:9])
        assert files.at(n).tobytes().endswith(data.stored(index).tobytes())
        assert int(labels.at(n).tobytes()) == data.labels[index]
        assert np.array_equal(images.at(n), pillow(source / data.paths[index]))
        seen.append(index)
    assert len(tars) == 3 and sorted(seen) == list(range(60)) != seen
