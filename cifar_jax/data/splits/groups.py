"""Groups: pictures that are too alike, or too closely related, to be in different splits.

A model that has trained on one frame of a burst can remember the others, so its score on them says
nothing about new pictures. `gather_evidence` collects the clues that `data.group_by` allows, and
`find_groups` joins them.
"""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cifar_jax.config import DataConfig
from cifar_jax.data.images.decoded import Decoded
from cifar_jax.data.sources.source import some
from cifar_jax.data.splits import metadata, names, subjects
from cifar_jax.data.splits.copies import Thumbnails, find_links
from cifar_jax.data.splits.evidence import (
    FEWEST_GROUPS,
    KINDS,
    LIKENESS,
    NO_KEY,
    Clue,
    Evidence,
    connected,
    first_with_same,
    joined,
    keys_of,
    sizes_of,
    time_keys,
)
from cifar_jax.errors import InputError

LONGEST_STILL = 20  # More near copies than this, with different labels, are not one photo.
MODES = ("auto", "folder", "copies", "none")


@dataclass(frozen=True, eq=False)
class Grouping:
    """The groups of some pictures, and how they came about."""

    groups: np.ndarray  # for each picture, the place of its group's first
    evidence: Evidence  # with the clues marked as ignored where they gave way
    too_few: dict[str, set[int]]  # by the words for a clue that gave way, in which classes it did

    def used(self) -> list[str]:
        """A phrase for each kind of clue that put pictures together."""
        grouped: dict[str, np.ndarray] = {}
        for clue in self.evidence.clues:
            shared = (sizes_of(clue.used_keys) > 1) & (clue.used_keys != NO_KEY)
            if clue.kind == "scene":  # Copies share a scene too, and are counted already.
                shared &= ~grouped[KINDS["copy"].words]
            grouped[clue.words] = shared | grouped.get(clue.words, False)
        return [f"{words} ({mask.sum():,} images)" for words, mask in grouped.items() if mask.any()]

    def caveats(self, classes: Sequence[str]) -> list[str]:
        """What it means for the figure that some clues could not be followed."""
        caveats = [
            f"Going by {words}, {some(classes[label] for label in sorted(labels))} would have too "
            "few groups to cut by, so those groups lie in several splits. The figure holds for "
            "more pictures from these same groups, and is probably too high for new ones: add "
            "pictures of other scenes, days or subjects."
            for words, labels in self.too_few.items()
        ]
        if count := self.evidence.clues[0].ignored.sum():
            caveats.append(
                f"{count:,} images of several classes look almost the same, as under a fixed "
                "camera, so only equal pixels count as copies among them. If some show the very "
                "same object, the figure is too high: name the objects with data.group_by."
            )
        return caveats


def gather_evidence(decoded: Decoded, labels: np.ndarray, data: DataConfig) -> Evidence:
    """The clues about a part's readable pictures, whose class numbers are `labels`.

    A named benchmark set has no thumbnails, and gets no clue but equal pixels.
    """
    store, rows = decoded.store, decoded.rows
    hashes, times = store.hashes[rows], store.times[rows]
    clues, thumbnails = [Clue.of("copy", hashes)], None
    if store.thumbnails is not None:
        if data.group_by != "none":
            thumbnails = Thumbnails(store.thumbnails, rows, hashes)
            clues = _pixel_clues(thumbnails, labels)
        clues += _named_clues(decoded, data)
        if data.group_by == "auto":
            clues += _inferred_clues(decoded, labels, data)
    clues.sort(key=lambda clue: list(KINDS).index(clue.kind))
    return Evidence(hashes, times, thumbnails, tuple(clues))


def check_named_groups(decoded: Decoded, evidence: Evidence, data: DataConfig) -> None:
    """Raise `InputError` if the config names groups that the training pictures do not have."""
    if data.group_column and decoded.part.groups is None:
        raise InputError(f"data.group_column is set, but {data.source} is not a label table")
    wanted = f"data.group_by={data.group_by}"
    if data.group_by in ("auto", "copies", "none"):
        return
    if not any(clue.detail == wanted and clue.keys.any() for clue in evidence.clues):
        raise InputError(
            f"{wanted} finds no group in {data.source}, whose images have ids such as "
            f"'{decoded.part.ids[0]}'; give one of {', '.join(MODES)}, or a regular expression "
            "whose first group is found in those"
        )


def find_groups(evidence: Evidence, labels: np.ndarray, to_cut: bool = True) -> Grouping:
    """Join the clues, the surest first.

    Copies, and groups that the user has named, are always kept whole. Any other clue gives way
    where it would leave a class with too few groups to cut by. A held-out split is not `to_cut`,
    so it may well consist of one patient or one video; there only the guesses give way.
    """
    groups, clues, too_few = np.arange(len(labels)), [], dict[str, set[int]]()
    for clue in evidence.clues:
        kind, merged = KINDS[clue.kind], joined(groups, clue.used_keys)
        may_give_way = to_cut or kind.is_guess or clue.kind in LIKENESS
        if kind.largest_share is not None and may_give_way and (merged != groups).any():
            swamping = _swamping(groups, merged, labels, kind.largest_share)
            swamping &= sizes_of(merged) > kind.always_trusted
            is_everything = sizes_of(clue.keys) >= subjects.NEARLY_ALL * len(labels)
            if kind.is_guess and swamping.mean() > 0.25:
                swamping[:] = True  # It is not what it seemed, so none of it is trusted.
            # One background behind every class, as under a fixed camera, gives no class away.
            elif (
                swamping.any()
                and not kind.is_guess
                and not (clue.kind == "scene" and is_everything.any())
            ):
                too_few.setdefault(clue.words, set()).update(labels[swamping].tolist())
            clue = clue.ignoring(swamping)
            merged = joined(groups, clue.used_keys)
        groups = merged
        clues.append(clue)
    return Grouping(groups, dataclasses.replace(evidence, clues=tuple(clues)), too_few)


def _swamping(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, largest_share: float
) -> np.ndarray:
    """The pictures of the groups that have grown too large for some class to be cut."""
    cells = after * (labels.max() + 1) + labels  # a group's pictures of one class
    share = sizes_of(cells) / sizes_of(labels)
    is_first = first_with_same(cells) == np.arange(len(cells))
    too_few = np.bincount(labels, is_first)[labels] < FEWEST_GROUPS
    has_grown = sizes_of(cells) > sizes_of(before * (labels.max() + 1) + labels)
    too_large = (share > largest_share) | (too_few & (share >= 0.5))
    return np.isin(after, after[has_grown & too_large])


def _pixel_clues(thumbnails: Thumbnails, labels: np.ndarray) -> list[Clue]:
    hashes = thumbnails.hashes
    firsts = first_with_same(hashes)
    distinct = np.unique(firsts)
    links = find_links(Thumbnails(thumbnails.store, thumbnails.rows[distinct], hashes[distinct]))
    clues = []
    for kind, likeness in LIKENESS.items():
        first, second = distinct[links[links[:, 2] <= likeness, :2]].T
        clues.append(Clue.of(kind, hashes[connected(len(hashes), first, second)[firsts]]))
    copies, *others = clues
    alike = _under_a_fixed_camera(copies.keys, hashes, labels)
    copies = Clue.of("copy", np.where(alike, hashes, copies.keys))
    return [
        copies.ignoring(alike & (sizes_of(hashes) == 1)),  # Equal pixels are still copies.
        *(clue.ignoring(np.isin(clue.keys, clue.keys[alike])) for clue in others),
    ]


def _under_a_fixed_camera(keys: np.ndarray, hashes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The pictures of any group of near copies that holds most of two classes or more.

    What tells those classes apart, such as a scratch on a part, is too small for a thumbnail.
    """
    in_class = subjects.sizes_in_class(keys, labels)
    holds_most = in_class > sizes_of(labels) / 2
    found = np.zeros(len(keys), bool)
    for key in np.unique(keys[holds_most & (sizes_of(keys) > LONGEST_STILL)]):
        group = keys == key
        is_varied = len(set(hashes[group])) > LONGEST_STILL
        found |= group & (is_varied and len(set(labels[group & holds_most])) > 1)
    return found


def _named_clues(decoded: Decoded, data: DataConfig) -> Iterator[Clue]:
    """The groups that the config names."""
    part, rows, rule = decoded.part, decoded.rows, data.group_by
    if data.group_column:
        # A table that is only scored is not required to have the column.
        columns = {heading.casefold(): values for heading, values in part.columns.items()}
        values = columns.get(data.group_column.casefold(), part.groups)
        if values is not None:
            yield Clue.of(
                "named", keys_of(values[rows].tolist()), f"the column '{data.group_column}'"
            )
    if rule in MODES and rule != "folder":
        return
    paths = part.ids[rows].tolist()
    if rule == "folder":
        keys = metadata.outermost_folders(paths, decoded.labels.astype(str).tolist())
    else:
        try:
            found = map(re.compile(rule).search, paths)
            keys = keys_of((match[1] or "") if match else "" for match in found)
        except (re.error, IndexError) as error:
            raise InputError(
                f"data.group_by is '{rule}' ({error}); give one of {', '.join(MODES)}, or a "
                r"regular expression with a group in brackets, such as '(patient\d+)'"
            ) from error
    yield Clue.of("named", keys, f"data.group_by={rule}")


def _inferred_clues(decoded: Decoded, labels: np.ndarray, data: DataConfig) -> Iterator[Clue]:
    part, rows = decoded.part, decoded.rows
    if not data.group_column:
        columns = {heading: values[rows] for heading, values in part.columns.items()}
        yield from metadata.column_clues(columns, labels)
    if part.paths is not None:
        paths, class_names = part.paths[rows].tolist(), decoded.labels.astype(str).tolist()
        yield from metadata.folder_clues(paths, class_names, labels)
        yield from names.name_clues(paths, class_names, labels)
    if (times := decoded.store.times[rows]).any():
        # A clock that was never set gives every photo the same time.
        is_stuck = sizes_of(times) > max(names.LARGEST_WORD_GROUP, 0.1 * len(times))
        yield Clue.of("time", time_keys(times)).ignoring(is_stuck)
