"""Kinds of argument that the commands share."""

from pathlib import Path
from typing import Annotated

from cgfast.errors import CgfastError
from cgfast.flags import parsed_by, unset

Paths = Annotated[tuple[Path, ...], parsed_by(lambda words: tuple(map(Path, words)), nargs="*")]
DataPaths = Annotated[Paths, unset("DATA [DATA ...]")]


class UsageError(CgfastError):
    """What tyro lets pass, such as an empty list of paths."""

    exit_code = 2  # as for any command line that does not parse
