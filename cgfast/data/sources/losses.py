"""Signs that a whole part of a source is missing, as when a disk is not mounted or an archive is not unpacked."""

from collections.abc import Iterator

from cgfast.data.formats.recognise import has_image_name
from cgfast.data.sources.entries import Entry, Kind
from cgfast.data.sources.layout import Folder, Layout
from cgfast.data.sources.names import class_in, split_named
from cgfast.data.sources.tree import Tree

_ARTWORK = (".svg", ".eps", ".ico", ".icns", ".wmf", ".emf")  # logos and plots, which come with many datasets


def find_losses(tree: Tree, layout: Layout) -> Iterator[str]:
    """Folders that cannot be read, and classes or splits that have a folder or an archive but no image."""
    yield from (f"{entry.path} is {entry.problem}" for entry in tree.of_kind(Kind.LOST_FOLDER))
    with_images = {folder[:end] for folder in layout.meanings for end in range(len(folder) + 1)}
    class_parents, source_parents = _parents_of("label", layout), _parents_of("source", layout)
    has_splits, reported = layout.has_splits, set()
    for entry in tree.of_kind(Kind.UNREADABLE, Kind.EMPTY_FOLDER, Kind.OTHER_FOLDER):
        branch = _branch_without_images(entry, tree.wrappers, with_images)
        if not branch or branch in reported:
            continue
        parent, meaning = branch[:-1], class_in(branch[-1])
        is_empty = entry.kind is Kind.EMPTY_FOLDER  # as a mount point is, with nothing mounted
        has_pictures = has_image_name(entry.path) and not entry.path.lower().endswith(_ARTWORK)
        is_like_a_class = has_pictures or bool(meaning and meaning.whole) or (is_empty and not layout.is_certain)
        if (
            (parent in class_parents and is_like_a_class)
            or (parent in source_parents and (is_empty or has_pictures))
            or (has_splits and split_named(branch[-1]))
        ):
            reported.add(branch)
            yield f"{'/'.join(branch)} has no image that can be read ({entry.path}: {entry.problem})"


def _parents_of(role: str, layout: Layout) -> set[Folder]:
    return {folder[: each.roles.index(role)] for folder, each in layout.meanings.items() if role in each.roles}


def _branch_without_images(entry: Entry, wrappers: int, with_images: set[Folder]) -> Folder | None:
    """The highest folder around the entry that has no images. An archive counts as the folder that it would become."""
    levels = tuple(entry.path.split("/")[wrappers:])
    if entry.kind is Kind.UNREADABLE:
        stem = () if has_image_name(entry.path) or not levels else (levels[-1].partition(".")[0],)
        levels = (*levels[:-1], *stem)
    return next((levels[:end] for end in range(1, len(levels) + 1) if levels[:end] not in with_images), None)
