"""Numbers as people read them."""

from collections.abc import Sequence
from typing import Any

from cifar_jax.runs.records import ClassScores

ABSENT = "\N{EN DASH}"
LAYER_COLUMNS = ("Layer", "Kind", "Output", "Parameters", "FLOPs")
CLASS_COLUMNS = ("Images", "Recall (95% interval)", "Predicted", "Precision (95% interval)", "F1")


def percent(share: float | None, decimals: int = 1) -> str:
    """`72.0%`, or a dash for None."""
    return ABSENT if share is None else f"{share:.{decimals}%}"


def interval(bounds: Sequence[float]) -> str:
    """`67.4% to 76.2%`"""
    return f"{percent(bounds[0])} to {percent(bounds[1])}"


def estimate(share: float | None, bounds: Sequence[float] | None) -> str:
    """A share with its interval, if it has one: `72.0% (67.4% to 76.2%)`."""
    return percent(share) + (f" ({interval(bounds)})" if bounds else "")


def decimal(number: float) -> str:
    """Four decimals, or for a loss that has exploded, a power of ten."""
    return f"{number:.4f}" if abs(number) < 1e5 else f"{number:.2e}"


def compact(number: float) -> str:
    """Three figures and a suffix: 2.78M."""
    rounded = float(f"{number:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if rounded >= size:
            return f"{rounded / size:g}{suffix}"
    return f"{rounded:g}"


def duration(seconds: float) -> str:
    """A time in its most readable unit: `40 s`, `12 min` or `2.5 h`."""
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def shape(sides: Sequence[int]) -> str:
    """The sides of an array, with multiplication signs between them."""
    return " \N{MULTIPLICATION SIGN} ".join(map(str, sides))


def layer_cells(layer: dict[str, Any]) -> list[str]:
    """One layer's description, under LAYER_COLUMNS."""
    counts = (f"{layer[name]:,}" for name in ("parameters", "flops"))
    return [layer["name"], layer["kind"], shape(layer["shape"]), *counts]


def counted(count: int, one: str, many: str = "") -> str:
    """`1 image` or `1,200 images`. `many` is for a plural that does not just add an s."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def images(count: int, kind: str = "", group_count: int | None = None) -> str:
    """`60 test images`, or if some are not independent, `60 test images in 10 groups`."""
    return counted(count, f"{kind} image".strip()) + in_groups(group_count)


def in_groups(group_count: int | None) -> str:
    """What follows a count of images: ` in 10 groups`, or nothing if each stands alone."""
    return f" in {counted(group_count, 'group')}" if group_count else ""


def listed(names: Sequence[str], conjunction: str = "and", most: int = 5) -> str:
    """`a, b and c`. A longer list ends in how many others there are."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} others"]
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else names[0]


def class_cells(row: ClassScores) -> list[str]:
    """One class's figures, under CLASS_COLUMNS."""
    return [
        f"{row.count:,}{in_groups(row.group_count)}" if row.count else "absent",
        estimate(row.recall, row.recall_ci95),
        f"{row.predicted:,}",
        estimate(row.precision, row.precision_ci95) if row.predicted else ABSENT,
        percent(row.f1),
    ]


def recall_of(row: ClassScores) -> str:
    """`dog (72.0% of 400 images; 67.4% to 76.2%)`"""
    among = images(row.count, group_count=row.group_count)
    return f"{row.name} ({percent(row.recall)} of {among}; {interval(row.recall_ci95 or (0, 1))})"


def shortened(text: str, most: int) -> str:
    """The text, cut to `most` characters with an ellipsis if it is longer."""
    return text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def plain(value: Any) -> str:
    """A config's value, without Python's quotes and brackets."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {plain(part)}" for key, part in value.items()) + "}"
    return ", ".join(map(plain, value)) if isinstance(value, list) else str(value)


def cross_validation_in_words(folds: int) -> str:
    """What a cross-validated figure is. Whatever shows one says this beside it."""
    return (
        f"This figure is from {folds}-fold cross-validation: each image was scored by a head that "
        "was fitted and tuned without it or its group. The saved model was then fitted to all "
        "of them."
    )
