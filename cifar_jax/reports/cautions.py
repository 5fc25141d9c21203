"""Whatever makes an accuracy misleading.

These rules open the report's advice, and close the output of `train` and `evaluate`. They read
only the metrics, so that all three say the same. docs/report.md lists the thresholds.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cifar_jax.reports.blocks import Note
from cifar_jax.reports.facts import Facts, is_held_out, split_word
from cifar_jax.reports.wording import counted, images, interval, listed, percent
from cifar_jax.runs.records import Scores, from_json

VERY_WIDE_INTERVAL = 0.15
NOTICEABLE = 0.05
SCORE_NEW_PICTURES = "Score pictures that are new:", "cifar-jax evaluate RUN --data=SOURCE"
BALANCE_CLASSES = (
    "Add pictures of the classes that it misses, or give every class an equal say:",
    "--config.data.balance=weights",
)


def run_warnings(facts: Facts) -> list[str]:
    """The sentences that `train` ends with: the run's caveats, and then its cautions."""
    return [*facts.caveats, *(note.seen for note in run_cautions(facts))]


def split_warnings(split: str, result: dict[str, Any]) -> list[str]:
    """The same for the result of `evaluate`, which is about one split."""
    scores = from_json(result, Scores)
    notes = [*_leakage({split: scores}, 0), *_trained_on(split, scores)]
    if is_held_out(split, scores):
        notes += _of_figure(split, scores)
    return [*result.get("caveats", ()), *(note.seen for note in notes)]


def run_cautions(facts: Facts) -> list[Note]:
    """What undermines the figure that the run's report leads with."""
    scored = {name: scores for name, scores in facts.metrics.splits.items() if name != "train"}
    notes = list(_leakage(scored, facts.data.get("leaks", {}).get("count", 0)))
    notes += [note for name, scores in scored.items() for note in _trained_on(name, scores)]
    notes += _no_test(facts)
    if facts.is_held_out:
        notes += [*_of_figure(facts.split, facts.scores), *_shift(facts)]
    if facts.config["data.balance"] == "none":
        return notes
    instead = {
        "remedy": "Add pictures of the classes that it misses"
        + ("." if facts.metrics.head_penalty else ", or train longer."),
        "option": "",
    }
    return [replace(n, **instead) if (n.remedy, n.option) == BALANCE_CLASSES else n for n in notes]


def few_images(split: str, scores: Scores, widest: float) -> Iterator[Note]:
    """A note if the accuracy's interval is wider than `widest`."""
    low, high = scores.accuracy_ci95
    if high - low > widest:
        # The width falls as 1 / sqrt(n).
        needed = (scores.effective_count or scores.count) * ((high - low) / 0.04) ** 2
        yield Note(
            "Too few images to tell"
            if scores.cross_validation_folds
            else f"Too few {split} images to tell",
            f"With {_images(split, scores)}, the true accuracy could be anywhere from "
            f"{interval((low, high))}.",
            f"About {math.ceil(needed / 100) * 100:,}{' groups' * bool(scores.group_count)} "
            "would pin it to 2 points either way.",
        )


def uneven_classes(split: str, scores: Scores) -> Iterator[Note]:
    """A note if the accuracy is clearly above the mean of the classes' recalls."""
    if scores.accuracy_ci95[0] - scores.balanced_accuracy > NOTICEABLE:
        yield Note(
            "Large classes flatter the accuracy",
            f"The accuracy on the {_images(split, scores)} is {percent(scores.accuracy)}, but "
            f"{percent(scores.balanced_accuracy)} when every class counts the same.",
            *BALANCE_CLASSES,
        )


def commonest_share(scores: Scores) -> float:
    """The accuracy of always naming the class that has the most of these images."""
    return max(row.count for row in scores.per_class) / scores.count


def _of_figure(split: str, scores: Scores) -> Iterator[Note]:
    yield from _no_better_than_guessing(split, scores)
    yield from few_images(split, scores, VERY_WIDE_INTERVAL)
    yield from _absent_classes(split, scores)
    yield from uneven_classes(split, scores)


def _leakage(scored: dict[str, Scores], leaks: int) -> Iterator[Note]:
    sentences = []
    if leaks:
        sentences.append(
            f"The data has {counted(leaks, 'held-out image')} with a copy, or another picture of "
            "the same group, in another split."
        )
    if left_out := [
        images(count, split_word(name, scores))
        for name, scores in scored.items()
        if (count := scores.left_out_as_trained_on)
    ]:
        sentences.append(
            f"The scores leave out {listed(left_out)} that the model has seen: the "
            "picture itself, a copy, or another of its group."
        )
    if sentences:
        yield Note(
            "Leakage between splits",
            " ".join(sentences),
            "A model can remember what it has seen, so keep each picture, its copies and its "
            "group in one split. This lists them:",
            "cifar-jax inspect SOURCE",
        )


def _trained_on(split: str, scores: Scores) -> Iterator[Note]:
    if not is_held_out(split, scores):
        yield Note(
            "These figures are not held out",
            f"The model has seen all {_images(split, scores)} before, or copies or others of their "
            "groups, so they say nothing about new pictures.",
            *SCORE_NEW_PICTURES,
        )


def _no_test(facts: Facts) -> Iterator[Note]:
    if facts.split == "test":
        return
    remedy = SCORE_NEW_PICTURES
    if "test" in facts.data["splits"] and not facts.metrics.test:
        remedy = "When tuning is over, score the test split:", "cifar-jax evaluate RUN --split=test"
    if facts.is_held_out and facts.metrics.is_cross_validated:
        return  # The folds are nested, so nothing was chosen on the images that they score.
    if facts.is_held_out:
        chosen = "the head's penalty" if facts.metrics.head_penalty else "the best epoch"
        yield Note(
            "These figures are optimistic",
            f"There is no test figure. Validation chose {chosen} and the temperature, so its "
            "figure is optimistic.",
            *remedy,
        )
    else:
        yield Note(
            "There is no accuracy figure",
            "Nothing held out was scored, so how well the model does on new pictures is not known.",
            *remedy,
        )


def _no_better_than_guessing(split: str, scores: Scores) -> Iterator[Note]:
    share = commonest_share(scores)
    commonest = max(scores.per_class, key=lambda row: row.count).name
    baseline = f"Always naming the commonest class, {commonest}, would score {percent(share)}"
    # On the pictures of a single class, no model could beat that.
    is_unclear = scores.accuracy_ci95[0] <= share < 1
    baseline += (
        f", and {percent(scores.accuracy)} is not clearly above that." if is_unclear else "."
    )
    if missed := [row for row in scores.per_class if row.count and not row.predicted]:
        names = [f"{row.name} ({counted(row.count, 'image')})" for row in missed]
        yield Note(
            "A class is never predicted" if len(missed) == 1 else "Classes are never predicted",
            f"On the {_images(split, scores)}, the model never predicts {listed(names, 'or')}. "
            + baseline,
            *BALANCE_CLASSES,
        )
    elif is_unclear:
        yield Note(
            "Not clearly better than guessing",
            baseline,
            "Either the model has learnt little, or there are too few images to show that it has.",
        )


def _absent_classes(split: str, scores: Scores) -> Iterator[Note]:
    if absent := [row.name for row in scores.per_class if not row.count]:
        yield Note(
            "A class is not measured" if len(absent) == 1 else "Classes are not measured",
            f"None of the {_images(split, scores)} is of {listed(absent, 'or')}, so the accuracy "
            f"says nothing about {'that class' if len(absent) == 1 else 'those classes'}.",
            "Add pictures of each class, taken apart from those that it has.",
        )


def _shift(facts: Facts) -> Iterator[Note]:
    if facts.split == facts.tuning_split:
        return
    validation, test = facts.metrics.splits[facts.tuning_split], facts.scores
    if validation.accuracy_ci95[0] - test.accuracy_ci95[1] > 0.02:
        yield Note(
            "Test is harder than validation",
            f"Validation scored {percent(validation.accuracy)} and test "
            f"{percent(test.accuracy)}: too far apart for chance.",
            "Look for a difference in how they were collected, and for pictures in validation "
            "that belong with training ones, which data.group_by can keep together.",
        )


def _images(split: str, scores: Scores) -> str:
    return images(scores.count, split_word(split, scores), scores.group_count)
