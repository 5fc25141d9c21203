"""The model card as a page of its own, for someone who has only the bundle."""

from typing import Any

from cifar_jax.reports.blocks import Block, Command, Document, Pairs, Section, Table, Text
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.sections.provenance import model_card
from cifar_jax.reports.wording import CLASS_COLUMNS, class_cells, shape

RESIZE_WORDS = {
    "stretch": "stretched to that size",
    "crop": "scaled to cover that size, and cropped to its middle",
    "pad": "scaled to fit that size, and padded with black",
}
VIEW_WORDS = {
    "plain": "the logits",
    "flip": "the mean logits of the picture and its mirror image",
    "six": "a weighted mean of the logits of six mirrored and shifted views",
}


def card(report: Document, facts: Facts, model: dict[str, Any], has_source: bool) -> Document:
    """`model` is the saved model's description."""
    pairs = [
        (
            "Input",
            f"{shape(model['image_shape'])} bytes. A picture is turned upright and "
            f"{RESIZE_WORDS[model['resize']]} (bicubic). The model normalises it.",
        ),
        (
            "Output",
            f"Probabilities: the softmax of {VIEW_WORDS[model['views']]}, "
            f"at a temperature of {model['temperature']:.3g}.",
        ),
        ("Classes, in order", ", ".join(model["classes"])),
    ]
    if has_source:
        pairs.append(("Source", "The network's code is in source/, to read. Nothing runs it."))
    use: list[Block] = [
        Pairs(pairs),
        Text("BUNDLE stands for the zip, or for the folder that it unpacks to."),
        Command("cifar-jax predict BUNDLE PICTURES\ncifar-jax evaluate BUNDLE --data=SOURCE"),
    ]
    sections = [model_card(facts), Section("Using it", use)]
    if facts.is_held_out:
        rows = [[row.name, *class_cells(row)] for row in facts.scores.per_class]
        table = Table(["Class", *CLASS_COLUMNS], rows)
        sections.append(Section("Each class", [Text(f"On the {facts.images}."), table]))
    return report._replace(sections=sections)
