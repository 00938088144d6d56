"""Reading an image file's bytes, and telling a fault of the file from a failure of the storage."""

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


def read_file(path: Path) -> bytes:
    file_size(path)
    try:
        return path.read_bytes()
    except OSError as error:
        raise failure(error) from error
