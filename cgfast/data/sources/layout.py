"""The role of each level of folders: source, split, class, group or none."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cgfast.data.sources.entries import Entry
from cgfast.data.sources.names import split_in
from cgfast.errors import CgfastError

Folder = tuple[str, ...]
"""The levels from the source's top down to a folder that has images."""

ROLES = ("source", "split", "label", "group", "skip", "...")
_ROLE_ALIASES = {"class": "label", "_": "skip", "*": "skip", "-": "skip"}


@dataclass
class Meaning:
    """What a folder's path says of its images."""

    roles: list[str]
    """One for each level."""
    label: str = ""
    split: str = ""
    columns: dict[str, str] | None = None

    def describe(self, entry: Entry, unlabelled: bool) -> None:
        entry.label = "" if unlabelled else self.label or entry.label
        entry.split = self.split or entry.split
        if self.columns:
            entry.columns = entry.columns | self.columns if entry.columns else self.columns


@dataclass
class Layout:
    meanings: dict[Folder, Meaning]
    is_certain: bool = False
    """Whether the user or the field's own words gave the classes, and not just their place."""
    label_doubt: str = ""
    """Why the folders give no labels. It becomes an error unless labels come from elsewhere."""
    split_doubt: str = ""
    """The same for splits."""

    @property
    def has_splits(self) -> bool:
        return any(meaning.split for meaning in self.meanings.values())

    def __str__(self) -> str:
        """The roles of the levels, as `layout` would state them."""
        found = Counter("/".join(without_tail(meaning.roles)) for meaning in self.meanings.values())
        return " and ".join(roles for roles, _ in found.most_common(3) if roles)


def without_tail(roles: list[str]) -> list[str]:
    return roles[: max((level + 1 for level, role in enumerate(roles) if role != "skip"), default=0)]


def as_keyword(roles: Sequence[str]) -> str:
    """For a message."""
    return f'`layout="{"/".join(roles)}"`'


def parse_roles(text: str) -> list[str]:
    words = [word.strip().lower() for word in text.replace("\\", "/").strip("/").split("/")]
    roles = [_ROLE_ALIASES.get(word, word) for word in words]
    if not set(roles) <= set(ROLES) or any(roles.count(role) > 1 for role in ("split", "label", "...")):
        raise CgfastError(
            f'`layout="{text}"` cannot be read; give each level of folders one of {", ".join(ROLES)}, with at most '
            "one split and one label, as in source/split/label"
        )
    return roles


def stated_layout(folders: Iterable[Folder], roles: Sequence[str]) -> Layout:
    """`...` stands for any number of levels. Levels below those stated are passed over."""
    meanings = {}
    for folder in folders:
        where = f"{as_keyword(roles)} does not fit the images in {'/'.join(folder) or 'the top folder'}"
        own = list(roles)
        if "..." in own:
            own[own.index("...") : own.index("...") + 1] = ["skip"] * (len(folder) - len(roles) + 1)
        if len(without_tail(own)) > len(folder):
            raise CgfastError(f"{where}, which lie {len(folder)} levels deep")
        own = (own + ["skip"] * len(folder))[: len(folder)]
        names = {role: "/".join(name for name, its in zip(folder, own, strict=True) if its == role) for role in own}
        split = split_in(names["split"]) if "split" in names else ("", "")
        if not split:
            raise CgfastError(f"{where}: {names['split']} is not the name of a split (train, val or test)")
        columns: dict[str, str] = {role: names[role] for role in ("source", "group") if role in names}
        meanings[folder] = Meaning(own, names.get("label", ""), split[0], columns or None)
    return Layout(meanings, is_certain=True)
