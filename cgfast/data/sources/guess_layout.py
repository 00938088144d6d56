"""Working out a layout from the names of the folders (see `names.py`)."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from cgfast.data.sources.layout import Folder, Layout, Meaning, as_keyword, without_tail
from cgfast.data.sources.names import Side, class_in, is_container, one_spelling, split_in, split_named
from cgfast.data.splits import SPLITS
from cgfast.text import some

Levels = list[tuple[int, str]]
"""The depth and name of each level of a folder that may yet be its class or source."""


@dataclass
class _Node:
    children: dict[str, "_Node"] = field(default_factory=dict)
    has_images: bool = False

    def along(self, names: Iterable[str]) -> Iterator[tuple["_Node", str]]:
        """Each name with the node that holds it."""
        node = self
        for name in names:
            yield node, name
            node = node.children[name]

    def shared_levels(self) -> int:
        """How many levels from here down are a lone folder with no images beside it."""
        if len(self.children) != 1 or self.has_images:
            return 0
        return 1 + next(iter(self.children.values())).shared_levels()


def _tree(folders: Iterable[Sequence[str]]) -> _Node:
    root = _Node()
    for folder in folders:
        node = root
        for name in folder:
            node = node.children.get(name) or node.children.setdefault(name, _Node())
        node.has_images = True
    return root


def guess_layout(counts: Mapping[Folder, int], shards: Mapping[Folder, str]) -> Layout:
    """`counts` has the number of images in each folder. `shards` has the name, less its number, of each numbered
    archive that counts as a folder."""
    named = {folder: [shards.get(folder[:n], name) for n, name in enumerate(folder, 1)] for folder in counts}
    layout = Layout({folder: Meaning(["skip"] * len(folder)) for folder in counts})
    levels = _take_splits(named, layout)
    _take_classes(levels, counts, layout)
    if layout.label_doubt or layout.split_doubt:
        for meaning in layout.meanings.values():
            meaning.label = "" if layout.label_doubt else meaning.label
            meaning.split = "" if layout.split_doubt else meaning.split
    return layout


def _take_splits(named: Mapping[Folder, list[str]], layout: Layout) -> dict[Folder, Levels]:
    """Give the folders their splits. Returns the levels that are left to be classes or sources, by place and name."""
    root = _tree(named.values())
    shared = root.shared_levels()
    is_split_level: dict[int, bool] = {}
    left: dict[Folder, Levels] = {}
    for folder, names in named.items():
        meaning, found, left[folder] = layout.meanings[folder], [], []
        for level, (node, name) in enumerate(root.along(names)):
            if level and len(node.children) == 1 and name == names[level - 1]:  # unpacking doubled it
                continue
            if id(node) not in is_split_level:
                is_split_level[id(node)] = _is_split_level(node, level <= shared)
                if not is_split_level[id(node)] and not layout.split_doubt:
                    layout.split_doubt = _splits_among_others(node, folder[:level], level <= shared)
            if is_split_level[id(node)] and (split := split_in(name)):
                found.append((level, split[0]))
                name = split[1]
            if name and not (len(node.children) == 1 and is_container(name)):
                left[folder].append((level, name))
        # Of nested splits the most held-out counts, so train/val is val. One that wraps everything counts least.
        if found:
            level, meaning.split = max(found, key=lambda each: (each[0] >= shared, SPLITS.index(each[1])))
            meaning.roles[level] = "split"

    if {meaning.split for meaning in layout.meanings.values()} == {"", "train"} and not is_split_level[id(root)]:
        for folder, meaning in layout.meanings.items():  # pictures of trains, then
            meaning.split, meaning.roles = "", ["skip"] * len(folder)
            left[folder] = list(enumerate(named[folder]))
    return left


def _is_split_level(node: _Node, is_top: bool) -> bool:
    names = list(node.children)
    if all(map(split_named, names)):
        return is_top or names != ["dev"]  # alone, that is likelier the version of a generator
    splits = list(map(split_in, names))
    return all(splits) and len({split[0] for split in splits if split}) > 1


def _splits_among_others(node: _Node, above: Folder, is_top: bool) -> str:
    """`train` alone may be a kind of object, and deep down a lone `test` may be anything."""
    found = {name: split for name in node.children if (split := split_in(name))}
    rests = Counter(rest for _, rest in set(found.values()))
    splits = [name for name, (_, rest) in found.items() if rests[rest] > 1]  # as seg_train and seg_test
    if not splits and "train" in map(split_named, found) and len({split for split, _ in found.values()}) > 1:
        splits = list(found)
    if not splits and is_top:
        splits = [name for name in found if split_named(name) in ("val", "test") and name.lower() != "dev"]
    if not splits:
        return ""
    others = some(name for name in node.children if name not in splits)
    return (
        f"{'/'.join(above) or 'the first level'} has both splits ({some(splits)}) and other folders ({others}). "
        'Point at one split or move the others away; if none is a split, state the roles, as in `layout="label"`'
    )


class _Likeness(IntEnum):
    """How much some sibling folders look like the classes."""

    NONE = 0
    ONE_SIDE_AMONG_OTHERS = 1
    ONE_SIDE = 2
    BOTH_AMONG_OTHERS = 3
    BOTH_IN_LONGER_NAMES = 4
    BOTH = 5


class _ClassFinder:
    """The highest level that looks like the classes, unless one below it looks more so: a generator may be called
    `deepfake` and hold `0_real` and `1_fake`."""

    def __init__(self, root: _Node, names: set[str]) -> None:
        meanings = {name: meaning for name in names if (meaning := class_in(name))}
        self.has_both_sides = len({meaning.side for meaning in meanings.values()}) == len(Side)
        self._words = {name: meaning for name, meaning in meanings.items() if meaning.sure or self.has_both_sides}
        self._root = root
        self._own: dict[int, _Likeness] = {}
        self._best: dict[int, _Likeness] = {}
        self.found_any = self._rate(root) > _Likeness.NONE

    def _rate(self, node: _Node) -> _Likeness:
        meanings = [self._words[name] for name in node.children if name in self._words]
        has_others = len(meanings) < len(node.children)
        is_lone_hint = len(meanings) == 1 and not meanings[0].whole and has_others  # as real_esrgan among generators
        if not meanings or is_lone_hint:
            own = _Likeness.NONE
        elif len({meaning.side for meaning in meanings}) == 1:
            is_plain = not has_others and all(meaning.whole for meaning in meanings)
            own = _Likeness.ONE_SIDE if is_plain else _Likeness.ONE_SIDE_AMONG_OTHERS
        elif has_others:
            own = _Likeness.BOTH_AMONG_OTHERS
        else:
            own = _Likeness.BOTH if all(meaning.whole for meaning in meanings) else _Likeness.BOTH_IN_LONGER_NAMES
        self._own[id(node)] = own
        self._best[id(node)] = max([own, *map(self._rate, node.children.values())])
        return self._best[id(node)]

    def place(self, names: Sequence[str]) -> int | None:
        """Which of the names is the class."""
        for place, (node, name) in enumerate(self._root.along(names)):
            own, below = self._own[id(node)], self._best[id(node.children[name])]
            is_class_level = own > _Likeness.NONE and own == self._best[id(node)]
            if is_class_level or (name in self._words and below <= own):
                return place
        return None

    def rival_place(self, names: Sequence[str], place: int) -> int | None:
        """Which of the names below the class could be it just as well."""
        nodes = list(self._root.along(names))
        return next((n for n in range(place + 1, len(nodes)) if self._own[id(nodes[n][0])] is _Likeness.BOTH), None)


def _take_classes(levels: Mapping[Folder, Levels], counts: Mapping[Folder, int], layout: Layout) -> None:
    names = {folder: [name for _, name in own] for folder, own in levels.items()}
    root = _tree(names.values())
    wrappers = root.shared_levels()
    first = max(0, min(wrappers, max(map(len, names.values())) - 1))  # a lone folder of images is a class
    finder = _ClassFinder(root, {name for own in names.values() for name in own})
    places = {folder: finder.place(own) for folder, own in names.items()}
    strays = [folder for folder, place in places.items() if place is None and len(names[folder]) > first]

    # One `photo` folder deep in a tree of other classes is there by chance.
    is_by_chance = not finder.has_both_sides and 2 * sum(counts[folder] for folder in strays) >= sum(counts.values())
    layout.is_certain = finder.found_any and not is_by_chance
    if not layout.is_certain:
        places = {folder: first if len(own) > first else None for folder, own in names.items()}

    for folder, place in places.items():
        if place is None:
            continue
        meaning = layout.meanings[folder]
        if layout.is_certain and not layout.label_doubt:
            rival = first if strays and place > first else finder.rival_place(names[folder], place)
            if rival is not None:
                why = f"{'/'.join(strays[0])} has no class folders" if strays else "two levels have names of classes"
                readings = (_with_class(meaning, levels[folder], wrappers, each) for each in sorted((rival, place)))
                layout.label_doubt = f"{why}. Choose " + " or ".join(_as_option(folder, each) for each in readings)
        layout.meanings[folder] = _with_class(meaning, levels[folder], wrappers, place)
    _unify_spellings(layout)
    layout.label_doubt = layout.label_doubt or _splits_without_a_common_class(layout)


def _with_class(meaning: Meaning, levels: Levels, wrappers: int, place: int) -> Meaning:
    """The class is at `place` among the levels, and the first level above it that is no wrapper is the source."""
    roles, columns = list(meaning.roles), None
    if wrappers < place:
        depth, name = levels[wrappers]
        roles[depth], columns = "source", {"source": name}
    depth, label = levels[place]
    roles[depth] = "label"
    return Meaning(roles, label, meaning.split, columns)


def _as_option(folder: Folder, meaning: Meaning) -> str:
    return f"{as_keyword(without_tail(meaning.roles))} ({'/'.join(folder)} is of the class {meaning.label})"


def _unify_spellings(layout: Layout) -> None:
    """`train/REAL` and `test/real` are one class, though `a` and `A` in one folder are two."""
    labelled = {folder: meaning for folder, meaning in layout.meanings.items() if meaning.label}
    siblings = defaultdict(set)
    for folder, meaning in labelled.items():
        siblings[folder[: meaning.roles.index("label")]].add(meaning.label)
    spellings = one_spelling(list(siblings.values()))
    for meaning in labelled.values():
        meaning.label = spellings[meaning.label]


def _splits_without_a_common_class(layout: Layout) -> str:
    classes = defaultdict(set)
    for meaning in layout.meanings.values():
        if meaning.label:
            classes[meaning.split].add(meaning.label)
    for split in SPLITS[1:]:
        least = 2 if layout.is_certain else 1  # a split of one class may well be that of another
        if min(len(classes[split]), len(classes["train"])) >= least and not classes[split] & classes["train"]:
            return (
                f"the classes of {split} ({some(sorted(classes[split]))}) are not those of train "
                f"({some(sorted(classes['train']))}); rename them, or state the roles with `layout`"
            )
    return ""
