"""Signs that a whole part of a source is missing, as when a disk is not mounted or an archive is not unpacked."""

from collections.abc import Iterator

from cgfast.data.formats.recognise import has_image_name
from cgfast.data.sources.entries import Entry, Kind
from cgfast.data.sources.layout import Folder, Layout
from cgfast.data.sources.names import class_in, split_named
from cgfast.data.sources.tree import Tree


def find_losses(tree: Tree, layout: Layout) -> Iterator[str]:
    """Folders that cannot be read, and classes or splits that have a folder or an archive but no image."""
    yield from (f"{entry.path} is {entry.problem}" for entry in tree.of_kind(Kind.LOST_FOLDER))
    with_images = {folder[:end] for folder in layout.meanings for end in range(len(folder) + 1)}
    class_parents = {folder[: each.roles.index("label")] for folder, each in layout.meanings.items() if each.label}
    has_splits, reported = layout.has_splits, set()
    for entry in tree.of_kind(Kind.UNREADABLE, Kind.EMPTY_FOLDER):
        branch = _branch_without_images(entry, tree.wrappers, with_images)
        if not branch or branch in with_images or branch in reported:
            continue
        meant_for_images = entry.kind is Kind.EMPTY_FOLDER or has_image_name(entry.path)
        meaning = class_in(branch[-1])
        is_like_a_class = bool(meaning and meaning.whole) or (meant_for_images and not layout.is_certain)
        if (branch[:-1] in class_parents and is_like_a_class) or (has_splits and split_named(branch[-1])):
            reported.add(branch)
            yield f"{'/'.join(branch)} has no image that can be read ({entry.path}: {entry.problem})"


def _branch_without_images(entry: Entry, wrappers: int, with_images: set[Folder]) -> Folder | None:
    """The highest folder around the entry that has no images. An archive counts as the folder that it would become."""
    levels = tuple(entry.path.split("/")[wrappers:])
    if entry.kind is Kind.UNREADABLE:
        stem = () if has_image_name(entry.path) or not levels else (levels[-1].partition(".")[0],)
        levels = (*levels[:-1], *stem)
    return next((levels[:end] for end in range(1, len(levels) + 1) if levels[:end] not in with_images), None)
