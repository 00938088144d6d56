"""A study's settings are shared by runs of many kinds. Each goes to those that have a use for it, and some run must."""

from collections.abc import Callable, Sequence

from cgfast.errors import CgfastError, NotApplicableError
from cgfast.log import log
from cgfast.study.spec import Flags, Table


class Sharing:
    def __init__(self, defaults: Flags) -> None:
        self._defaults = defaults
        self._used: set[tuple[str, str]] = set()
        self._refusals: dict[tuple[str, str], NotApplicableError] = {}

    def merged(self, tables: Sequence[Flags]) -> Table:
        """The defaults, and each table on top of those before it."""
        return {name: value for table in (self._defaults, *tables) for name, value in table.values.items()}

    def apply[T](self, tables: Sequence[Flags], plan: Callable[[Table], T]) -> T:
        """Call `plan` with the merged settings, less those that it says do not apply."""
        values, refusals = self.merged(tables), {}
        while True:
            try:
                planned = plan(values)
                break
            except NotApplicableError as error:
                if error.name not in values:
                    raise
                refusals[error.name] = error
                del values[error.name]
        for table in (self._defaults, *tables):
            for name in table.values:
                if name in refusals:
                    self._refusals[table.place, name] = refusals[name]
                else:
                    self._used.add((table.place, name))
        return planned

    def check_all_used(self, is_version_1: bool) -> None:
        """A stored study of format 1 was not held to this, and could not be changed without losing its cells."""
        for (place, name), refusal in self._refusals.items():
            if (place, name) in self._used:
                continue
            if place != self._defaults.place and not is_version_1:
                raise CgfastError(f"{place}: {refusal}")
            log.warning(f"{place}: no run of this study has a use for `{name}`")
