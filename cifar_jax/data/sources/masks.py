"""Tell segmentation masks from the pictures that they belong to."""

import re
from collections.abc import Sequence
from pathlib import Path

from cifar_jax.data.sources.listing import by_folder, folder_tree, name_of, stem_of, suffix_of
from cifar_jax.data.sources.source import FILLER_WORDS, SPLIT_WORDS, plain, words_of

# These may well name a class, as in `gas mask` or `Ford GT`. The others hardly do.
CLASS_LIKE_WORDS = {"mask", "gt", "label", "seg", "truth"}
MASK_WORDS = CLASS_LIKE_WORDS | {
    *("masks", "labels", "annotation", "annotations", "trimap", "trimaps", "groundtruth"),
    *("segmentation", "segmentations", "segs", "segmaps", "mattes"),
}
NEUTRAL_WORDS = FILLER_WORDS.union(*SPLIT_WORDS.values(), {"ground"})
PICTURE_FOLDERS = {"image", "images", "img", "imgs", "jpegimages", "jpg"}  # as `plain` spells them
FACE_MASK_CLASS = re.compile(
    r"(no|non|not|with|without|un|wearing)(face)?mask|maskless|mask(on|off)"
)
_MARK = "|".join(sorted(MASK_WORDS))
MARKED_NAME = re.compile(rf"(.+?)[ _.-]({_MARK})([ _-]?\d{{1,2}})?|({_MARK})[ _.-](.+)", re.I)
PICTURE_MARK = re.compile(r"^(image|img)[ _.-]|[ _.-](image|img|sat)$", re.I)

SAMPLE = 5  # pictures opened to see whether a folder holds masks
FLAT_COLOURS, FLAT_SHARE = 8, 0.9  # so few colours cover so much of a mask


def masks_among(root: Path, pictures: list[str]) -> set[str]:
    """The pictures that are masks: by a name like their picture's, or by their folder."""
    files = by_folder(pictures)
    masks = {mask for inside in files.values() for mask in _beside_pictures(root, inside)}
    tree = folder_tree(files)

    def under(folder: str) -> list[str]:
        return [
            *files.get(folder, ()),
            *(p for inner in tree.get(folder, ()) for p in under(inner)),
        ]

    for parent, folders in tree.items():
        names = [plain(name_of(folder)) for folder in folders]
        suspects = {f for f in folders if MASK_WORDS.intersection(words_of(name_of(f)))}
        if not suspects or any(map(FACE_MASK_CLASS.search, names)):
            continue
        others = [p for folder in folders if folder not in suspects for p in under(folder)]
        others += files.get(parent, ())
        owners = set(map(stem_of, others))
        for folder in suspects if others else ():
            inside = under(folder)
            if (
                PICTURE_FOLDERS.intersection(names)
                or _are_named_alike(folder, inside, owners)
                or (_are_flat(root, inside) and not _are_flat(root, others, every=True))
            ):
                masks.update(inside)
    return masks


def _beside_pictures(root: Path, files: list[str]) -> list[str]:
    """`1_mask.png` beside `1.png`; or flat PNGs that each share a JPEG's name."""
    stems = [stem_of(file) for file in files]
    if re.search(_MARK, "/".join(stems).lower()):
        owners = {*stems, *(PICTURE_MARK.sub("", stem) for stem in stems)}
        marked = zip(files, map(MARKED_NAME.fullmatch, stems), strict=True)
        if masks := [file for file, found in marked if found and (found[1] or found[5]) in owners]:
            return masks
    if len(set(stems)) > 0.6 * len(stems):
        return []
    pngs = [file for file in files if suffix_of(file) == "png"]
    others = [file for file in files if suffix_of(file) != "png"]
    return pngs if others and _are_flat(root, pngs) and not _are_flat(root, others) else []


def _are_named_alike(folder: str, inside: list[str], owners: set[str]) -> bool:
    """Whether a folder is plainly named for masks, and its files for the pictures beside it."""
    words = set(words_of(name_of(folder))) - NEUTRAL_WORDS
    twins = sum(stem_of(picture) in owners for picture in inside)
    return words <= MASK_WORDS - CLASS_LIKE_WORDS and 2 * twins > len(inside)


def _are_flat(root: Path, pictures: Sequence[str], every: bool = False) -> bool:
    """Whether most of a few pictures, or `every` one, are made of a few flat colours."""
    sample = pictures[:: max(1, len(pictures) // SAMPLE)][:SAMPLE]
    flat = sum(_is_flat(root / picture) for picture in sample)
    return flat == len(sample) if every else 2 * flat > len(sample)


def _is_flat(path: Path) -> bool:
    from PIL import Image

    try:
        with Image.open(path) as image:
            small = image.resize((64, 64), Image.Resampling.NEAREST).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False  # decoding will report it
    counts = sorted((count for count, _ in small.getcolors(64 * 64) or ()), reverse=True)
    return sum(counts[:FLAT_COLOURS]) >= FLAT_SHARE * 64 * 64
