"""The model card: a section of the report, and in a bundle also a page of its own."""

from typing import Any

from cifar_jax.analysis.metrics import weak_classes
from cifar_jax.reports.blocks import Block, Command, Document, Pairs, Section, Table, Text
from cifar_jax.reports.cautions import run_cautions
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.sections.diagnostics import robustness_sample
from cifar_jax.reports.wording import (
    CLASS_COLUMNS,
    class_cells,
    cross_validation_in_words,
    estimate,
    listed,
    recall_of,
    shape,
)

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
# As their model cards on the Hugging Face hub give them.
LICENCES = {"timm/resnet18.a1_in1k": "Apache-2.0", "timm/resnet50.a1_in1k": "Apache-2.0"}


def card(report: Document, facts: Facts, model: dict[str, Any], has_source: bool) -> Document:
    """The bundle's MODEL_CARD.md, under the report's title. `model` is the model's description."""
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


def model_card(facts: Facts) -> Section:
    """What the model is for, what was measured, and what its limits are."""
    classes = facts.classes
    named = ", ".join(classes[:12]) + (" and others" if len(classes) > 12 else "")
    pairs = [("Read this first", " ".join(facts.caveats))] if facts.caveats else []
    pairs += [
        (
            "Intended use",
            f"Sorting pictures like those of {facts.config['data.source']} into "
            f"{len(classes):,} classes: {named}.",
        ),
        (
            "Not for",
            "Pictures of anything else, to which it still gives one of these classes, often with "
            "confidence; or decisions about people that nobody checks.",
        ),
        ("Measured", _measured(facts)),
        ("Limits", _limits(facts)),
        ("Robustness", _robustness(facts)),
        ("Pretrained weights", _pretrained_weights(facts)),
    ]
    return Section("Model card", [Pairs(pairs)])


def _measured(facts: Facts) -> str:
    if not facts.is_held_out:
        return "Not measured: no image was held out."
    accuracy = estimate(facts.scores.accuracy, facts.scores.accuracy_ci95)
    if folds := facts.scores.cross_validation_folds:
        return f"An accuracy of {accuracy} on {facts.images}. {cross_validation_in_words(folds)}"
    return (
        f"An accuracy of {accuracy} on {facts.images}. This is one seed: the 95% interval leaves "
        "out how seeds differ."
    )


def _limits(facts: Facts) -> str:
    sentences = [note.seen for note in run_cautions(facts)]
    if facts.is_held_out:
        weak = [recall_of(row) for row in weak_classes(facts.scores)]
        sentences.append(
            f"Recall is clearly lower for {listed(weak)}."
            if weak
            else "These images show no class to be clearly weaker than the rest."
        )
    return " ".join(sentences)


def _robustness(facts: Facts) -> str:
    if not facts.robustness:
        return "Not measured."
    result = facts.robustness[-1].result
    worst = {}
    for change in sorted(result["changes"], key=lambda change: -change["levels"][1]["accuracy"]):
        level = change["levels"][1]
        worst[change["group"]] = (
            f"{estimate(level['accuracy'], level['accuracy_ci95'])} with {change['name']} "
            f"({level['label']})"
        )
    return (
        f"On {robustness_sample(result)}, from "
        f"{estimate(result['clean']['accuracy'], result['clean']['accuracy_ci95'])} to as low as "
        f"{'; '.join(worst.values())}."
    )


def _pretrained_weights(facts: Facts) -> str:
    """Whose weights the model started from, and under which licence."""
    *between, first = facts.config["model.init_from"], *facts.earlier_starts
    route = "".join(f"Fine-tuned from the run {name}. " for name in between)
    if first is None:
        return f"{route}That started from random weights." if route else "None."
    if facts.metrics.head_penalty and not route:
        route = f"A new head on the unchanged weights of {first}"
    else:
        route += f"{'That was fine-tuned' if route else 'Fine-tuned'} from {first}"
    origin = {} if between else facts.environment.get("pretrained", {})
    if origin.get("revision"):
        route += f" at revision {origin['revision']}"
    if first in LICENCES:
        return (
            f"{route}, licence {LICENCES[first]}. Those weights were trained on ImageNet-1k, "
            "whose pictures have terms of their own."
        )
    if origin.get("licence"):
        return f"{route}, licence {origin['licence']}. Its training data may have terms of its own."
    if first.startswith("timm/"):
        return f"{route}. Its licence is at huggingface.co/{first}: read it before you share this."
    return f"{route}. Its origin and licence are not recorded here: find out before you share this."
