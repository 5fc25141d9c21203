"""Plain advice from a run's own numbers.

A rule about the model speaks only when the 95% intervals back it, so that it is not set off by the
luck of a small sample. docs/report.md lists the thresholds.
"""

import math
import statistics
from collections.abc import Iterator

from cifar_jax.analysis.metrics import weak_classes
from cifar_jax.reports.blocks import Note
from cifar_jax.reports.cautions import NOTICEABLE, few_images, run_cautions, uneven_classes
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.wording import listed, percent, recall_of

WIDE_GAP = 0.07  # between training and held-out accuracy
GOOD_FIT = 0.85  # training accuracy
WEAK_BY = 0.10  # a class's recall, below the mean recall
WIDE_INTERVAL = 0.06
GOOD_PROBE = 0.95  # held-out accuracy; above it, what is left is mostly hard or mislabelled images
ENOUGH_TO_FINETUNE, ENOUGH_FOR_SCRATCH = 50, 20  # training images in the median class


def advice(facts: Facts) -> list[Note]:
    """Whatever undermines the figures comes first, then what would raise them."""
    cautions = run_cautions(facts)
    next_step = _beyond_the_probe if facts.metrics.head_penalty else _fit
    rules = (_few_images, _shortcut, next_step, _weak_classes, _uneven_classes, _miscalibration)
    notes = [note for rule in rules for note in rule(facts)]
    return cautions + [note for note in notes if all(note.title != c.title for c in cautions)]


def _few_images(facts: Facts) -> Iterator[Note]:
    if facts.is_held_out:
        yield from few_images(facts.split, facts.scores, WIDE_INTERVAL)


def _shortcut(facts: Facts) -> Iterator[Note]:
    """Compares equal areas. Halves suit a small mark; a large one reaches into the central half."""
    if not facts.robustness:
        return
    result = facts.robustness[-1].result  # they are in order of name, so validation's if it has one
    levels = {change["name"]: change["levels"][1:] for change in result["changes"]}
    skill = result["clean"]["accuracy"] - result["baseline"]
    for part, edges, centre in zip(
        ("half", "quarter"), levels["centre hidden"], levels["background hidden"], strict=True
    ):
        if skill > 0 and edges["accuracy_ci95"][0] - centre["accuracy_ci95"][1] > 0.3 * skill:
            yield Note(
                "The model may use a shortcut",
                f"It scores {percent(edges['accuracy'])} on the outer {part} of each picture "
                f"alone, and only {percent(centre['accuracy'])} on the central {part}.",
                "Unless the subject is at the edge, a mark or a background gives the class away. "
                "See where it looks:",
                "cifar-jax explain RUN",
            )
            return


def _fit(facts: Facts) -> Iterator[Note]:
    train, held_out = facts.metrics.train, facts.metrics.splits[facts.tuning_split]
    if not train:
        return
    seen = f"It gets {percent(train.accuracy)} of its training images right"
    # Labels that were made wrong on purpose are not there to be learnt.
    learnable = 1 - facts.data.get("label_noise", 0)
    wide = train.accuracy - held_out.accuracy >= WIDE_GAP
    if wide and train.accuracy_ci95[0] > held_out.accuracy_ci95[1]:
        yield Note(
            "Overfitting",
            f"{seen}, but {percent(held_out.accuracy)} in {facts.tuning_split}.",
            "More pictures help most. Next come weight decay and stronger augmentation, such as:",
            "--config.augment." + ("mixup=0.4" if facts.config["augment.crop"] else "crop=2"),
        )
    elif train.accuracy_ci95[1] < GOOD_FIT * learnable:
        yield Note(
            "Underfitting",
            f"{seen}, so it has not yet learnt even those.",
            "Use a larger network, less augmentation, or more epochs:",
            f"--config.train.epochs={3 * facts.metrics.epochs}",
        )


def _beyond_the_probe(facts: Facts) -> Iterator[Note]:
    """A head fits its training images almost always, so only the held-out figure says anything."""
    scores = facts.metrics.splits[facts.tuning_split]
    if not facts.is_held_out or scores.accuracy_ci95[1] >= GOOD_PROBE:
        return
    each = int(statistics.median(facts.data["splits"]["train"]["per_class"]))
    seen = (
        f"With the backbone left as it is, {percent(scores.accuracy)} of the "
        f"{facts.images_of(facts.tuning_split)} are right, from about {each:,} a class."
    )
    if each < ENOUGH_TO_FINETUNE:
        yield Note(
            "More pictures would help most",
            seen,
            f"Add some, and train again: only the new ones cost time. From {ENOUGH_TO_FINETUNE} a "
            "class, `finetune` is worth a try. Wrong labels weigh much among so few:",
            "cifar-jax audit RUN",
        )
    else:
        yield Note(
            "Try fine-tuning",
            seen,
            "That is enough pictures for the backbone to learn from too. It takes far longer, and "
            "gains most where the pictures are unlike those that the backbone knows:",
            "cifar-jax train SOURCE --config=finetune",
        )
    if each >= ENOUGH_FOR_SCRATCH:
        yield Note(
            "Not photographs? Try training from scratch",
            "The backbone learnt from photographs.",
            "On pictures unlike those, such as characters, spectrograms or sensor maps, a small "
            "network of their own can be more accurate, and is far quicker to run:",
            "cifar-jax train SOURCE --config=scratch",
        )


def _weak_classes(facts: Facts) -> Iterator[Note]:
    scores = facts.metrics.splits[facts.tuning_split]
    mean = scores.balanced_accuracy
    if weak := [row for row in weak_classes(scores) if (row.recall or 0) < mean - WEAK_BY]:
        yield Note(
            "A weak class" if len(weak) == 1 else f"{len(weak):,} weak classes",
            f"Mean recall on the {facts.images_of(facts.tuning_split)} is {percent(mean)}. "
            f"Far below it: {listed([recall_of(row) for row in weak])}.",
            "See in the confusion matrix where those pictures go. Add more, or check their labels:",
            "cifar-jax audit RUN",
        )


def _uneven_classes(facts: Facts) -> Iterator[Note]:
    if facts.config["data.balance"] == "none":
        yield from uneven_classes(facts.tuning_split, facts.metrics.splits[facts.tuning_split])


def _miscalibration(facts: Facts) -> Iterator[Note]:
    scores = facts.scores
    # About the most that chance gives an honest model.
    luck = 1.5 / math.sqrt(scores.effective_count or scores.count)
    if scores.ece > NOTICEABLE + luck:
        yield Note(
            "Confidence is not to be trusted",
            f"It averages {percent(scores.mean_confidence)} while "
            f"{percent(scores.accuracy)} of answers are right (ECE {scores.ece:.3f}).",
            "Calibration needs a validation split of pictures like those the model will meet.",
        )
