"""The results of `explain`, `robustness` and `audit`, for those that have been run."""

from collections.abc import Iterator
from typing import Any

from cifar_jax.reports.blocks import (
    Block,
    Command,
    Figure,
    Figures,
    Gallery,
    Heading,
    Picture,
    Section,
    Table,
    Text,
)
from cifar_jax.reports.facts import SPLIT_WORDS, Facts
from cifar_jax.reports.figures.canvas import BLUE, GREEN, GREY, ORANGE, PURPLE
from cifar_jax.reports.figures.chart import Axis, Series, line_chart
from cifar_jax.reports.findings import Finding
from cifar_jax.reports.wording import counted, estimate, images, interval, percent


def diagnostics(facts: Facts) -> Iterator[Section]:
    """A section for each diagnostic that has been run, and the commands for the others."""
    parts = (
        ("Where it looks", "explain", facts.explanations, _explanation),
        ("What breaks it", "robustness", facts.robustness, _robustness),
        ("Doubtful labels", "audit", facts.audits, _audit),
    )
    for title, _, found, show in parts:
        if found:
            yield Section(title, [block for finding in found for block in show(finding)])
    # A cross-validated model has seen every picture of its own, so it needs others to be scored on.
    needs = {"robustness": " --data=NEW_PICTURES"} if facts.metrics.is_cross_validated else {}
    if left := [
        f"cifar-jax {name} RUN{needs.get(name, '')}  # {title.lower()}"
        for title, name, found, _ in parts
        if not found
    ]:
        story = Text("Run any of these, and its results join this report.")
        yield Section("Look further", [story, Command("\n".join(left))])


def explanation_pictures(finding: Finding) -> list[Picture]:
    """For each image: itself, then a map for each method."""
    pictures = []
    for row, (image, *maps) in zip(finding.result["images"], finding.pictures, strict=False):
        claim = f"{row['class']}: {percent(row['confidence'])}"
        remark = f"labelled {row['label']}" if row.get("label") else ""
        pictures.append(Picture(image, claim, remark, row["path"]))
        pictures += map(Picture, maps, finding.result["methods"])
    return pictures


def _explanation(finding: Finding) -> list[Block]:
    methods = finding.result["methods"]
    story = (
        "Yellow counts most towards the class named. Occlusion hides one patch at a time, and "
        "measures what the class loses. "
    ) + (
        "Grad-CAM, here with each place's own gradient, reads the last feature map."
        if len(methods) > 1
        else "This network has no feature map for Grad-CAM to read."
    )
    return [Text(story), Gallery("explanations", explanation_pictures(finding), 1 + len(methods))]


def robustness_sample(result: dict[str, Any]) -> str:
    """The images that `robustness` was measured on, in words."""
    group_count = (result | result["clean"]).get("group_count")
    return images(result["count"], SPLIT_WORDS[result["split"]], group_count)


def _robustness(finding: Finding) -> list[Block]:
    result, split = finding.result, finding.result["split"]
    clean, changes = result["clean"], result["changes"]
    story = (
        f"Unchanged, {robustness_sample(result)} score "
        f"{percent(clean['accuracy'])} ({interval(clean['accuracy_ci95'])}): the dashed line. "
        "FGSM and PGD are attacks, which move each pixel a few steps of 255 in the worst direction."
    )
    charts = []
    for group in dict.fromkeys(change["group"] for change in changes):
        members = [change for change in changes if change["group"] == group]
        series = [Series("", (0, 3), [clean["accuracy"]] * 2, GREY)] + [
            Series(
                change["name"],
                range(4),
                [level["accuracy"] for level in (clean, *change["levels"])],
                colour,
            )
            for change, colour in zip(members, (BLUE, ORANGE, GREEN, PURPLE), strict=False)
        ]
        axes = Axis("Strength", "whole"), Axis(f"Accuracy: {group}", "share", (0, 1))
        charts.append(Figure(f"robustness-{split}-{group}", line_chart(series, *axes), ""))
    rows = [
        [
            change["name"],
            ", ".join(level["label"] for level in change["levels"]),
            *(
                f"{estimate(at['accuracy'], at['accuracy_ci95'])}; {at['confidence']:.0%}"
                for at in change["levels"]
            ),
        ]
        for change in changes
    ]
    examples = [
        Picture(image, change["name"], level["label"])
        for change, pictures in zip(changes, finding.pictures, strict=True)
        for level, image in zip(change["levels"], pictures, strict=True)
    ]
    return [
        Text(story),
        Figures(charts),
        Text("Accuracy at each strength, its 95% interval, and the mean confidence:"),
        Table(["Change", "Strengths", "1", "2", "3"], rows, words=2),
        Gallery(f"robustness-{split}", examples, 3),
    ]


def _audit(finding: Finding) -> list[Block]:
    result = finding.result
    story = (
        f"Each of {counted(result['count'], 'image')} was judged by a model that did not train on "
        f"it, which agreed with {percent(result['agreement'])} of the labels. "
    )
    pictures = [
        Picture(image, f"{row['suggestion']}?", f"labelled {row['label']}", row["id"])
        for row, image in zip(result["suspects"], finding.pictures, strict=True)
    ]
    story += "These are the most doubtful. Look before you relabel." if pictures else ""
    heading = Heading(f"In the {SPLIT_WORDS[result['split']]} split")
    gallery = [Gallery(f"audit-{result['split']}", pictures)] if pictures else []
    return [heading, Text(story), *gallery]
