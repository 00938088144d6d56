"""A folder of tar shards for DALI's webdataset reader.

shard-00000.tar    USTAR members 000000042.jpg (or .ppm, for raw pixels) and 000000042.cls, shuffled
shard-00000.idx    DALI's index, version 1.2
catalog.cgfast     the table of samples, then the catalog
"""

import tarfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from cgfast.data.dataset import RAW, SAMPLE, Dataset, check_samples
from cgfast.data.store.catalog import Catalog, checksum, damaged, read_catalog
from cgfast.data.store.mapped import MappedFile
from cgfast.errors import CgfastError
from cgfast.outputs import CATALOG, SHARD_NAME
from cgfast.seeds import permutation

SAMPLES_PER_SHARD = 5000
MAX_SHARDS = 256  # all are open at once


def ppm_header(width: int, height: int) -> bytes:
    return b"P6\n%d %d\n255\n" % (width, height)


def _shard(folder: Path, number: int, suffix: str) -> Path:
    return folder / f"shard-{number:05}{suffix}"


class ShardWriter:
    """DALI shuffles only a small window, so shards must come shuffled. Sources are best read in order, so
    samples are first dealt into one spool a shard; each spool is then shuffled into its tar."""

    def __init__(self, folder: Path, most_samples: int, seed: int) -> None:
        folder.mkdir()
        self._folder, self._added, self._open = folder, 0, ExitStack()
        self._places = permutation(most_samples, seed)
        shards = min(-(-most_samples // SAMPLES_PER_SHARD), MAX_SHARDS)
        self._spools = [self._open.enter_context(_shard(folder, n, ".spool").open("w+b")) for n in range(shards)]

    def close(self) -> None:
        self._open.close()

    def add(self, sample: np.void, data: Any) -> None:
        """Store `data` and note in `sample` where."""
        sample["store"] = self._places[self._added] % len(self._spools)
        spool = self._spools[sample["store"]]
        sample["offset"] = spool.tell()
        spool.write(data)
        self._added += 1

    def finish(self, samples: np.ndarray, catalog: Catalog) -> None:
        order = np.argsort(self._places[: len(samples)])
        owners = samples["store"][order]
        for number, spool in enumerate(np.unique(owners).tolist()):
            members = order[owners == spool]
            self._write_shard(number, spool, members, samples, digits=max(2, len(str(len(catalog.classes)))))
            samples["store"][members] = number
            for suffix in (".tar", ".idx"):
                data = MappedFile(path := _shard(self._folder, number, suffix)).bytes
                catalog.spans.append((path.name, 0, len(data), checksum(data)))
        for leftover in self._folder.glob("*.spool"):
            leftover.unlink()
        (self._folder / CATALOG).write_bytes(catalog.to_bytes(samples))

    def _write_shard(self, number: int, spool: int, members: np.ndarray, samples: np.ndarray, digits: int) -> None:
        lines = [f"v1.2 {len(members)}"]
        with _shard(self._folder, number, ".tar").open("wb") as tar, self._spools[spool] as source:
            for index in members.tolist():
                offset, size, label, _, width, height, mode = samples[index].item()
                source.seek(offset)
                header = ppm_header(width, height) if mode == RAW else b""
                samples["offset"][index] = tar.tell() + tarfile.BLOCKSIZE + len(header)
                # Labels are text, as is the custom, and of one length, so that DALI can batch them.
                parts = {"ppm" if header else "jpg": header + source.read(size), "cls": b"%0*d" % (digits, label)}
                entries = []
                for extension, data in parts.items():
                    member = tarfile.TarInfo(f"{index:09}.{extension}")
                    member.size = len(data)
                    tar.write(member.tobuf(tarfile.USTAR_FORMAT))
                    entries.append(f"{extension} {tar.tell()} {len(data)} {member.name}")
                    tar.writelines((data, bytes(-len(data) % tarfile.BLOCKSIZE)))
                lines.append(" ".join(entries))
            tar.write(bytes(2 * tarfile.BLOCKSIZE))
        _shard(self._folder, spool, ".spool").unlink()
        _shard(self._folder, number, ".idx").write_text("\n".join(lines) + "\n")


def own_files(folder: Path) -> list[Path]:
    """What cgfast wrote in the folder, with the catalog last."""
    if not (folder / CATALOG).is_file():
        return []
    try:
        catalog, _ = read_catalog(MappedFile(folder / CATALOG).bytes, folder, SAMPLE.itemsize)
        names = [name for name, *_ in catalog.spans]
    except CgfastError:  # a damaged dataset can be replaced too
        names = [file.name for file in folder.iterdir()]
    return [folder / name for name in (*filter(SHARD_NAME.fullmatch, names), CATALOG)]


def read_shards(folder: Path) -> Dataset:
    catalog, table = read_catalog(MappedFile(folder / CATALOG).bytes, folder, SAMPLE.itemsize)
    stores = []
    for number, (_, _, size, _) in enumerate(catalog.spans[::2]):
        path = _shard(folder, number, ".tar")
        if not path.is_file() or path.stat().st_size != size:
            raise damaged(folder, f"{path.name} is missing or has the wrong length")
        stores.append(MappedFile(path))
    samples = table.view(SAMPLE)
    check_samples(folder, samples, stores, len(catalog.classes))
    return Dataset(str(folder), samples, stores, catalog)
