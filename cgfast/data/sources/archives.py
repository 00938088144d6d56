"""Listing and reading the images in tar and zip files, without unpacking them."""

import bz2
import gzip
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from cgfast.data.formats.recognise import SNIFF_BYTES
from cgfast.data.reading import check_file_size
from cgfast.data.sources.entries import Entry, Kind, is_hidden, kind_of, unreadable
from cgfast.errors import BadImageError, CgfastError

_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, gzip.BadGzipFile, EOFError)
_NESTED = "an archive within an archive; only a plain tar within a tar is read, so unpack the outer one"


def list_archive(path: Path) -> tuple[list[Entry], bool]:
    """Its images, and whether they must be read in the order given, from one thread."""
    with path.open("rb") as file:
        start = file.read(8)
    opener = next((opener for magic, opener in _COMPRESSIONS.items() if start.startswith(magic)), None)
    try:
        if start.startswith(b"PK"):
            entries = list(_list_zip(zipfile.ZipFile(path)))
        elif opener:
            stream = opener(path)
            entries = list(_list_tar(stream, partial(_read_stream, stream)))
            while stream.read(1 << 20):  # the checksum is at the very end
                pass
            return entries, True
        else:
            with path.open("rb") as file:
                entries = list(_list_tar(file, partial(_read_range, path)))
    except _DAMAGE as error:
        raise CgfastError(f"{path} is damaged or cut short, or is not a tar or zip file ({error})") from error
    return sorted(entries, key=lambda entry: entry.path.split("/")), False


def _read_stream(stream: IO[bytes], offset: int, size: int) -> bytes:
    check_file_size(size)
    stream.seek(offset)
    return stream.read(size)


def _read_range(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        return _read_stream(file, offset, size)


def _read_zipped(archive: zipfile.ZipFile, member: zipfile.ZipInfo, size: int = -1) -> bytes:
    try:
        with archive.open(member) as file:
            check_file_size(member.file_size if size < 0 else size)
            return file.read(member.file_size if size < 0 else size)
    except (*_DAMAGE, RuntimeError) as error:  # RuntimeError: encrypted, or an unknown compression
        raise BadImageError(f"cannot be unzipped ({error})") from error


def _clean(name: str) -> str:
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")


def _member(name: str, kind: Kind, read: Callable[[], bytes], size_bytes: int) -> Entry:
    return unreadable(name, _NESTED) if kind is Kind.ARCHIVE else Entry(name, read, size_bytes, kind=kind)


def _list_zip(archive: zipfile.ZipFile) -> Iterator[Entry]:
    for member in archive.infolist():
        name = _clean(member.filename)
        if member.is_dir() or is_hidden(name):
            continue
        if kind := kind_of(name, partial(_read_zipped, archive, member, SNIFF_BYTES)):
            yield _member(name, kind, partial(_read_zipped, archive, member), member.file_size)


def _list_tar(file: IO[bytes], read: Callable[[int, int], bytes], prefix: str = "") -> Iterator[Entry]:
    """The tar that starts at the file's position. A tar within it counts as a folder of the same name."""
    seen: dict[str, Entry] = {}
    with tarfile.open(fileobj=file, mode="r:") as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # it would keep a million of them
            name = prefix + _clean(member.name)
            if member.isdir() or is_hidden(name):
                continue
            if member.islnk() or member.issym():
                base = posixpath.dirname(member.name) if member.issym() else ""
                target = seen.get(prefix + _clean(posixpath.join(base, member.linkname)))
                yield replace(target, path=name) if target else unreadable(name, "a link to no earlier image")
            elif name.lower().endswith(".tar"):
                file.seek(member.offset_data)
                yield from _list_tar(file, read, f"{name[:-4]}/")
            elif member.isfile() and (
                kind := kind_of(name, partial(read, member.offset_data, min(member.size, SNIFF_BYTES)))
            ):
                seen[name] = _member(name, kind, partial(read, member.offset_data, member.size), member.size)
                yield seen[name]
        # tarfile takes a cut or a bad header for the end. It has read one block of zeros; a whole tar has two.
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it has no end mark")
