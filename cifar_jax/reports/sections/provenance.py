"""What the model is, what it was made from, and how to make it again."""

import json
import shlex

from cifar_jax.config import default_config, flatten
from cifar_jax.reports.blocks import Block, Command, Figure, Figures, Section, Table, Text
from cifar_jax.reports.facts import SPLIT_WORDS, Facts
from cifar_jax.reports.figures.network import network_figure
from cifar_jax.reports.wording import (
    LAYER_COLUMNS,
    compact,
    counted,
    layer_cells,
    percent,
    plain,
    shape,
)

MOST_LISTED = 50
DATA_FAULTS = {
    "leaks": "Held-out images with a copy, or a picture of their group, in another split",
    "duplicates": "Copies within a split",
    "conflicts": "Images whose copies have different labels",
}


def network(facts: Facts) -> Section:
    """The network's size, a diagram, and a table of its layers."""
    net = facts.network
    kind = "parameters" if facts.metrics.head_penalty else "trainable parameters"
    story = f"{net['parameters']:,} {kind} and {compact(net['flops'])} FLOPs an image."
    if net["depth"]:
        story += f" The longest path has {counted(net['depth'], 'convolution')}."
    diagram = Figure("network", network_figure(facts.data["image_shape"], net["layers"]), "")
    table = Table(LAYER_COLUMNS, list(map(layer_cells, net["layers"])), 3, "Every layer")
    return Section("Network", [Text(story), Figures([diagram]), table])


def data(facts: Facts) -> Section:
    """The splits and their groups, and whatever was skipped or found twice."""
    splits = {
        name: facts.data["splits"][name] for name in SPLIT_WORDS if name in facts.data["splits"]
    }
    titles = [SPLIT_WORDS[name].capitalize() for name in splits]
    story = (
        f"From {facts.config['data.source']}, at {shape(facts.data['image_shape'])}. "
        "A split's fingerprint changes with any image, any label, or their order."
    )
    if noise := facts.data.get("label_noise"):
        story += f" On purpose, {percent(noise)} of the training labels were changed."
    totals = [
        [title, split["fingerprint"], f"{split['count']:,}"]
        for title, split in zip(titles, splits.values(), strict=True)
    ]
    by_class = [
        [name, *(f"{split['per_class'][index]:,}" for split in splits.values())]
        for index, name in enumerate(facts.classes)
    ]
    blocks: list[Block] = [
        Text(story),
        Table(["Split", "Fingerprint", "Images"], totals, words=2),
        Table(["Class", *titles], by_class, folded="Images in each class"),
        *_groups(facts),
        *map(Text, facts.data.get("set_aside", ())),
    ]
    if skipped := facts.data.get("skipped"):
        rows = [[file["path"], file["reason"]] for file in skipped[:MOST_LISTED]]
        blocks.append(Table(["File", "Reason"], rows, 2, f"Files skipped: {len(skipped):,}"))
    for key, title in DATA_FAULTS.items():
        if (fault := facts.data.get(key)) and fault["count"]:
            rows = [
                [f"{home}: {name}" for home, name in zip(*pair, strict=True)]
                for pair in zip(fault["splits"], fault["examples"], strict=True)
            ]
            blocks.append(
                Table(["For example", "Goes with"], rows, 2, f"{title}: {fault['count']:,}")
            )
    return Section("Data", blocks)


def _groups(facts: Facts) -> list[Text]:
    if not (groups := facts.data.get("groups")):
        return []
    story = "No picture was found to belong with another, so each counts on its own."
    if groups["grouped"]:
        story = (
            f"{groups['grouped']:,} pictures share a group with another. There are "
            f"{counted(groups['count'], 'group')} in all, and the largest has "
            f"{groups['largest']:,} pictures. The intervals count a group's pictures as one."
        )
    return [Text(" ".join([story, *groups["evidence"]]))]


def repeat(facts: Facts) -> Section:
    """The command, the settings and the software with which to train this run again."""
    defaults = flatten(default_config())
    changed = [
        [key, plain(value)]
        for key, value in facts.config.items()
        if json.dumps(value) != json.dumps(defaults.get(key))  # to JSON, a tuple is a list
    ]
    environment = [[key, plain(value)] for key, value in flatten(facts.environment).items()]
    command = ["cifar-jax", "train", "--config=RUN/config.json", "--workdir=runs/again"]
    if ":" in facts.config["model.name"]:  # code runs only if the command itself names it
        command.append(f"--config.model.name={facts.config['model.name']}")
    return Section(
        "Repeat",
        [
            Text("Here and above, RUN stands for the folder that holds this report."),
            Command(shlex.join(command)),
            Table(["Key", "Value"], changed, 2, "Settings that differ from the defaults"),
            Table(["Name", "Value"], environment, 2, "Software and hardware"),
        ],
    )
