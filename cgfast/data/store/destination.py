"""Putting a conversion's datasets in place: all of them or none, and over nothing but what cgfast wrote.

Each is written under a hidden name. When all are whole, a journal names them, the old ones go and the new ones come.
No old split ever stands beside a new one, and if a kill comes between, whoever opens one next finishes the change.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cgfast.data.dataset import Dataset
from cgfast.data.splits import SPLITS
from cgfast.data.store.beton import is_our_beton, read_beton
from cgfast.data.store.shards import own_files, read_shards
from cgfast.errors import CgfastError
from cgfast.files import check_new, check_writable, locked, partial_name, remove, remove_abandoned, sync, write_text
from cgfast.outputs import CATALOG

RECOVERY_WAIT_S = 120
SKIPPED_HEADER = ("path", "reason")
_WHOLE = "whole"  # in a journal, OUT itself


def split_path(out: Path, split: str) -> Path:
    return out.with_stem(f"{out.stem}-{split}") if split in SPLITS else out


class Destination:
    """OUT, or OUT-train and its siblings. Making one checks that they may be written."""

    def __init__(self, out: Path, splits: Sequence[str], as_folder: bool, overwrite: bool) -> None:
        self._out, self._as_folder, self._overwrite = out, as_folder, overwrite
        self._written = list(splits) if len(splits) > 1 else [_WHOLE]
        self._deleted: list[str] = []
        self.paths = {split: split_path(out, name) for split, name in zip(splits, self._written, strict=True)}
        for path in self.paths.values():
            finish_replacing(path)
        self._check()

    def _check(self) -> None:
        for path in self.paths.values():
            _check_replaceable(path, self._as_folder, self._overwrite)
            _check_skipped_list(skipped_list(path))

    def other_splits(self) -> dict[str, Dataset]:
        """The datasets that are named like a split of OUT, and that this conversion does not write."""
        found = {}
        for split in (split for split in SPLITS if split not in self._written and _WHOLE not in self._written):
            path = split_path(self._out, split)
            with suppress(CgfastError, OSError):
                found[split] = (read_shards if path.is_dir() else read_beton)(path)
        return found

    def may_delete(self, split: str, other: Dataset) -> bool:
        """Only if it was written as one of a set of splits, which `overwrite` replaces as a whole."""
        conversion = other.catalog.conversion
        return self._overwrite and conversion.get("split") == split and not conversion.get("alone")

    def delete_too(self, split: str) -> None:
        self._deleted.append(split)

    def staged(self, split: str) -> Path:
        """Where to write it."""
        return _staged(self.paths[split])

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep other conversions away, and put the staged datasets in place if the block succeeds."""
        for path in self.paths.values():
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
        with _all_locked(self._out, () if _WHOLE in self._written else SPLITS, wait_s=0):
            self._check()  # another conversion may have ended since
            remove_abandoned(_journal(self._out))
            for path in self.paths.values():
                remove_abandoned(path.resolve())
                remove(_staged(path))
            try:
                yield
                self._commit()
            except OSError as error:
                raise CgfastError(f"cannot write {self._out}: {error.strerror or error}") from error
            finally:
                if not _journal(self._out).exists():
                    for path in self.paths.values():
                        remove(_staged(path))

    def _commit(self) -> None:
        for path in self.paths.values():
            staged = _staged(path)
            if staged.is_dir() and path.is_dir():
                _check_names_free(path, staged)
            sync(staged)
        write_text(_journal(self._out), f"{' '.join(self._written)}\n{' '.join(self._deleted)}\n")
        _replace(self._out)


def finish_replacing(path: Path) -> None:
    """Finish a change to this dataset, or to the splits that it is one of, that a kill interrupted."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (resolve would follow a link)
    stem, _, split = path.stem.rpartition("-")
    for out in [path, path.with_stem(stem)] if stem and split in SPLITS else [path]:
        if not out.name or not _journal(out).is_file():
            continue
        try:
            with suppress(FileNotFoundError), _all_locked(out, _journal(out).read_text().split(), RECOVERY_WAIT_S):
                _replace(out)
        except OSError as error:
            raise CgfastError(
                f"a conversion to {out} was stopped half-way, and cannot be finished from here ({error.strerror}); "
                f"run cgfast inspect on {path.name} as a user who may write there"
            ) from error


def _journal(out: Path) -> Path:
    """It holds names of splits and no paths, so one that came with a download can touch no other file."""
    return out.with_name(f".{out.name}.replacing")


def _staged(path: Path) -> Path:
    """On the disk where the dataset is to be: a link is followed, and a folder may be a mount point."""
    real = path.resolve()
    return real / ".cgfast-new.partial" if real.is_dir() else partial_name(real, "new")


@contextmanager
def _all_locked(out: Path, words: Iterable[str], wait_s: float) -> Iterator[None]:
    with ExitStack() as locks:
        for path in sorted({split_path(out, word).resolve() for word in (_WHOLE, *words)}):
            locks.enter_context(locked(path, wait_s))
        yield


def _replace(out: Path) -> None:
    """Do what the journal says. Doing it again, from any point, ends the same."""
    new, _, stale = _journal(out).read_text().partition("\n")
    paths = [split_path(out, word) for word in new.split()]
    waiting = [path for path in paths if _staged(path).is_file() or (_staged(path) / CATALOG).is_file()]
    for split in stale.split():
        _delete_stale(split_path(out, split))
    # The old ones go first, but for one file, which gives way to its successor in one step.
    for path in waiting if waiting and waiting[0].is_dir() else waiting[1:]:
        _delete(path)
    for path in waiting:
        _move_in(path)
    for path in paths:
        remove(_staged(path))
        sync(path.resolve() if path.is_dir() else path.resolve().parent, contents=False)
    _journal(out).unlink()


def _delete(path: Path) -> None:
    if path.is_dir():
        for file in own_files(path):
            file.unlink(missing_ok=True)
    elif path.is_file() and is_our_beton(path):
        path.resolve().unlink()


def _delete_stale(path: Path) -> None:
    _delete(path)
    skipped_list(path).unlink(missing_ok=True)
    with suppress(OSError):  # a folder that holds other files stays
        path.rmdir()


def _move_in(path: Path) -> None:
    staged, real = _staged(path), path.resolve()
    if not real.is_dir():
        _check_replaceable(path, as_folder=False, overwrite=True)
        staged.replace(real)
        return
    _check_names_free(path, staged)
    for file in sorted(staged.iterdir(), key=lambda file: file.name == CATALOG):  # the catalog makes it a dataset
        file.replace(real / file.name)


def skipped_list(path: Path) -> Path:
    return path.with_name(f"{path.name}.skipped.csv")


def _check_skipped_list(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if file.readline(99).strip() != ",".join(SKIPPED_HEADER).encode():
                raise CgfastError(f"{path} is in the way of the list of skipped files, and cgfast did not write it")


def _check_replaceable(path: Path, as_folder: bool, overwrite: bool) -> None:
    check_writable((path.resolve() if path.is_symlink() else path).parent)
    if not path.exists():
        return
    if path.is_dir():
        is_empty = not any(each != _staged(path) for each in path.resolve().iterdir())
        is_ours = (path / CATALOG).is_file()
    else:
        is_empty = path.is_file() and not path.stat().st_size
        is_ours = path.is_file() and is_our_beton(path)
    if not (is_empty or is_ours):
        raise CgfastError(
            f"{path} is a {'folder' if path.is_dir() else 'file'} that cgfast did not write, so not even `overwrite` "
            "replaces it; the order is: cgfast convert SRC OUT"
        )
    if path.is_dir() != as_folder:
        raise CgfastError(f"{path} already exists, and is not of that `format`; choose another name")
    if not (is_empty and as_folder):
        check_new(path.resolve(), overwrite)


def _check_names_free(folder: Path, staged: Path) -> None:
    ours = {file.name for file in own_files(folder)}
    for file in staged.iterdir():
        if file.name not in ours and (folder / file.name).exists():
            raise CgfastError(f"{folder / file.name} is in the way, and is no part of that dataset; move it")
