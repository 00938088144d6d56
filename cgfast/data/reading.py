"""Reading an image file's bytes, and telling a fault of the file from a failure of the storage."""

from pathlib import Path

from cgfast.errors import BadImageError, StorageError

MAX_FILE_BYTES = 2**31


def check_file_size(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise BadImageError("larger than the limit of 2 GiB a file")


def read_file(path: Path) -> bytes:
    try:
        check_file_size(path.stat().st_size)
        return path.read_bytes()
    except PermissionError as error:
        raise BadImageError(error.strerror) from error
    except OSError as error:
        raise StorageError(error.strerror or str(error)) from error
