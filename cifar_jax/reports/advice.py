"""Plain advice from a run's own numbers.

A rule about the model speaks only when the 95% intervals back it, so that it is not set off by the
luck of a small sample. docs/report.md lists the thresholds.
"""

import math
from collections.abc import Iterator

from cifar_jax.analysis.intervals import wilson_interval
from cifar_jax.reports.blocks import Note
from cifar_jax.reports.facts import SPLIT_WORDS, Facts
from cifar_jax.reports.wording import counted, interval, percent

WIDE_GAP = 0.07  # between training and held-out accuracy
GOOD_FIT = 0.85  # training accuracy
WEAK_BY = 0.10  # a class's recall, below the mean recall
WIDE_INTERVAL = 0.06
NOTICEABLE = 0.05


def advice(facts: Facts) -> list[Note]:
    """Whatever undermines the figures comes first, then what would raise them."""
    rules = (_leakage, _no_test, _few_images, _shift, _shortcut, _fit, _weak_classes)
    return [note for rule in (*rules, _uneven_classes, _miscalibration) for note in rule(facts)]


def _leakage(facts: Facts) -> Iterator[Note]:
    count = facts.data.get("leaks", {}).get("count", 0)
    left_out = sum(
        (facts.metrics.get(name) or {}).get("left_out_as_trained_on", 0) for name in SPLIT_WORDS
    )
    if facts.scores.get("all_trained_on"):
        yield Note(
            "These figures are not held out",
            f"The model has trained on every one of the {facts.images}.",
            "Score pictures that are new:",
            "cifar-jax evaluate RUN --data=SOURCE",
        )
    elif count:
        yield Note(
            "Leakage between splits",
            f"The data has {counted(count, 'image')} with a copy in another split. A model can "
            "remember a copy, so it says nothing about new pictures. "
            f"The scores leave out the {left_out:,} that match a training image exactly.",
            "Keep each picture in one split only. This lists the copies:",
            "cifar-jax inspect SOURCE",
        )


def _no_test(facts: Facts) -> Iterator[Note]:
    if facts.split == "test":
        return
    seen = {
        "validation": "Validation chose the best epoch and the temperature, so it flatters both.",
        "train": "Nothing held out was scored: the model has seen every one of these images.",
    }[facts.split]
    later = "test" in facts.data["splits"]
    yield Note(
        "These figures are optimistic",
        seen,
        "When tuning is over, score the test split:" if later else "Score pictures that are new:",
        "cifar-jax evaluate RUN " + ("--split=test" if later else "--data=SOURCE"),
    )


def _few_images(facts: Facts) -> Iterator[Note]:
    low, high = facts.scores["accuracy_ci95"]
    if facts.split != "train" and high - low > WIDE_INTERVAL:
        needed = facts.scores["count"] * ((high - low) / 0.04) ** 2  # width falls as 1 / sqrt(n)
        yield Note(
            f"Too few {facts.split} images to tell",
            f"With {facts.images}, the true accuracy could be anywhere from "
            f"{interval((low, high))}.",
            f"About {math.ceil(needed / 100) * 100:,} would pin it to 2 points either way.",
        )


def _shift(facts: Facts) -> Iterator[Note]:
    validation, test = facts.metrics.get("validation"), facts.metrics.get("test")
    if validation and test and validation["accuracy_ci95"][0] - test["accuracy_ci95"][1] > 0.02:
        yield Note(
            "Test is harder than validation",
            f"Validation scored {percent(validation['accuracy'])} and test "
            f"{percent(test['accuracy'])}: too far apart for chance.",
            "Look for a difference in how they were collected, and for near-copies of training "
            "pictures in validation, such as frames of one video.",
        )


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
    train, held_out = facts.metrics.get("train"), facts.metrics[facts.tuning_split]
    if not train:
        return
    seen = f"It gets {percent(train['accuracy'])} of its training images right"
    # Labels that were made wrong on purpose are not there to be learnt.
    learnable = 1 - facts.data.get("label_noise", 0)
    wide = train["accuracy"] - held_out["accuracy"] >= WIDE_GAP
    if wide and train["accuracy_ci95"][0] > held_out["accuracy_ci95"][1]:
        yield Note(
            "Overfitting",
            f"{seen}, but {percent(held_out['accuracy'])} in {facts.tuning_split}.",
            "More pictures help most. Next come weight decay and stronger augmentation, such as:",
            "--config.augment." + ("mixup=0.4" if facts.config["augment.crop"] else "crop=2"),
        )
    elif train["accuracy_ci95"][1] < GOOD_FIT * learnable:
        yield Note(
            "Underfitting",
            f"{seen}, so it has not yet learnt even those.",
            "Use a larger network, less augmentation, or more epochs:",
            f"--config.train.epochs={3 * facts.metrics['epochs']}",
        )


def _weak_classes(facts: Facts) -> Iterator[Note]:
    scores = facts.metrics[facts.tuning_split]
    mean = scores["balanced_accuracy"]
    risk = 0.05 / len(facts.classes)  # among 100 classes, a few look weak by luck
    weak = [
        row
        for row in scores["per_class"]
        if row["count"]
        and row["recall"] < mean - WEAK_BY
        and wilson_interval(round(row["recall"] * row["count"]), row["count"], risk)[1] < mean
    ]
    if weak:
        weak.sort(key=lambda row: row["recall"])
        named = ", ".join(f"{row['name']} ({percent(row['recall'])})" for row in weak[:3])
        yield Note(
            "A weak class" if len(weak) == 1 else f"{len(weak)} weak classes",
            f"Mean recall in {SPLIT_WORDS[facts.tuning_split]} is {percent(mean)}. "
            f"Far below it: {named}{' and others' if len(weak) > 3 else ''}.",
            "See in the confusion matrix where those pictures go. Add more, or check their labels:",
            "cifar-jax audit RUN",
        )


def _uneven_classes(facts: Facts) -> Iterator[Note]:
    scores = facts.metrics[facts.tuning_split]
    flattered = scores["accuracy_ci95"][0] - scores["balanced_accuracy"] > NOTICEABLE
    if flattered and facts.config["data.balance"] == "none":
        yield Note(
            "Large classes flatter the accuracy",
            f"In {SPLIT_WORDS[facts.tuning_split]} it is {percent(scores['accuracy'])}, but "
            f"{percent(scores['balanced_accuracy'])} when every class counts the same.",
            "If the small classes matter, give them an equal say:",
            "--config.data.balance=weights",
        )


def _miscalibration(facts: Facts) -> Iterator[Note]:
    scores = facts.scores
    luck = 1.5 / math.sqrt(scores["count"])  # about the most that chance gives an honest model
    if scores["ece"] > NOTICEABLE + luck:
        yield Note(
            "Confidence is not to be trusted",
            f"It averages {percent(scores['mean_confidence'])} while "
            f"{percent(scores['accuracy'])} of answers are right (ECE {scores['ece']:.3f}).",
            "Calibration needs a validation split of pictures like those the model will meet.",
        )
