"""Reading an image file's bytes, and telling a fault of the file from a failure of the storage."""

import os
import stat
from collections.abc import Callable
from pathlib import Path

from cgfast.errors import BadImageError, StorageError

MAX_FILE_BYTES = 2**31


def check_file_size(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise BadImageError("larger than the limit of 2 GiB a file")


def failure(error: OSError) -> BadImageError:
    if isinstance(error, PermissionError):
        return BadImageError(error.strerror)
    return StorageError(error.strerror or str(error))


def file_size(path: Path) -> int:
    try:
        size_bytes = path.stat().st_size
    except OSError as error:
        raise failure(error) from error
    check_file_size(size_bytes)
    return size_bytes


def read_file(path: Path, reserve: Callable[[int], None] = lambda size_bytes: None) -> bytes:
    """`reserve` is told the size first. This takes four system calls to `Path.read_bytes`'s seven, and on worker
    threads each of them hands over the GIL."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            status = os.fstat(descriptor)
            check_file_size(status.st_size)
            reserve(status.st_size)
            data = os.read(descriptor, status.st_size + 1)
            if len(data) == status.st_size and stat.S_ISREG(status.st_mode):
                return data
            with open(descriptor, "rb", closefd=False) as rest:  # a pipe, or a file system that gives less at a time
                return data + rest.read()
        finally:
            os.close(descriptor)
    except OSError as error:
        raise failure(error) from error
