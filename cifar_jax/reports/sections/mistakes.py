"""Where the model fails: by pair of classes, by class, and picture by picture."""

from collections import Counter

import numpy as np

from cifar_jax.analysis.metrics import weak_classes
from cifar_jax.reports.blocks import (
    Block,
    Cell,
    Figure,
    Gallery,
    Matrix,
    Picture,
    Section,
    Table,
    Text,
)
from cifar_jax.reports.evidence import GALLERY, PER_CELL
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.figures.confusion import Confusion, cell_key, confusion_figure
from cifar_jax.reports.wording import ABSENT, CLASS_COLUMNS, class_cells, counted, listed, percent

LONGEST_TABLE = 20


def confusion(facts: Facts) -> Section:
    """The confusion matrix, and each class's figures."""
    evidence, classes = facts.evidence, facts.classes
    part = Confusion.of(evidence.labels, evidence.predictions, len(classes))
    caption = f"The {facts.images}. Blue is right; the deeper the orange, the commoner the mistake."
    if len(part.drawn) < len(classes):
        caption += f" These are the {len(part.drawn)} most confused of {len(classes):,} classes."
    figure = Figure("confusion", confusion_figure(part, classes), caption)
    return Section("Classes", [Matrix(figure, _cells(facts, part)), *_class_tables(facts)])


def _cells(facts: Facts, part: Confusion) -> dict[str, Cell]:
    """The commonest mistake comes first: the page opens on it."""
    evidence, classes = facts.evidence, facts.classes
    filled = [(*part.drawn[at], part.counts[*at]) for at in np.argwhere(part.counts)]
    cells = {
        cell_key(label, guess): Cell(
            f"{counted(count, 'picture')} labelled {classes[label]}, "
            + ("predicted rightly" if label == guess else f"predicted {classes[guess]}")
        )
        for label, guess, count in sorted(filled, key=lambda cell: (cell[0] == cell[1], -cell[2]))
    }
    for place in _most_confident_first(facts):
        cell = cells.get(cell_key(evidence.labels[place], evidence.predictions[place]))
        if cell and len(cell.pictures) < PER_CELL:
            cell.pictures.append(_picture(facts, place, percent(evidence.confidence[place]), ""))
    return cells


def _class_tables(facts: Facts) -> list[Block]:
    """The clearly weak classes come first. Beyond that, the order says nothing."""
    weak = dict.fromkeys(row.name for row in weak_classes(facts.scores))
    story = "Each class in its own order, since these images show none to be clearly weaker."
    if weak:
        story = (
            f"Clearly weaker than the rest, and listed first: {listed(list(weak))}. Beyond that, "
            "the classes are not ranked."
        )
    rivals = _commonest_mistakes(facts)
    rows = [
        [scores.name, rivals.get(label, ABSENT), *class_cells(scores)]
        for label, scores in enumerate(facts.scores.per_class)
    ]
    rows.sort(key=lambda cells: cells[0] not in weak)
    header = ["Class", "Often taken for", *CLASS_COLUMNS]
    if len(rows) <= LONGEST_TABLE:
        return [Text(story), Table(header, rows, words=2)]
    return [
        Text(story),
        Table(header, rows[:10], words=2),
        Table(header, rows[10:], words=2, folded=f"The other {len(rows) - 10:,} classes"),
    ]


def _commonest_mistakes(facts: Facts) -> dict[int, str]:
    """By label: the class that it is most often taken for, and how often."""
    evidence, wrong = facts.evidence, ~facts.evidence.correct
    pairs = zip(evidence.labels[wrong].tolist(), evidence.predictions[wrong].tolist(), strict=True)
    rarest_first = reversed(Counter(sorted(pairs)).most_common())
    return {label: f"{facts.classes[guess]} ({count:,})" for (label, guess), count in rarest_first}


def confident_mistakes(facts: Facts) -> Section:
    """A gallery of the mistakes that the model was surest of."""
    evidence, classes = facts.evidence, facts.classes
    places = [place for place in _most_confident_first(facts) if not evidence.correct[place]]
    pictures = [
        _picture(
            facts,
            place,
            f"{classes[evidence.predictions[place]]}: {percent(evidence.confidence[place])}",
            f"labelled {classes[evidence.labels[place]]}",
        )
        for place in places[:GALLERY]
    ]
    if not pictures:
        return Section("Mistakes", [Text(f"There is no mistake among the {facts.images}.")])
    story = (
        f"The model made {counted(int((~evidence.correct).sum()), 'mistake')}, and was surest of "
        "these. Look for wrong labels among them."
    )
    return Section("Mistakes", [Text(story), Gallery("mistakes", pictures)])


def _most_confident_first(facts: Facts) -> list[int]:
    return sorted(facts.evidence.thumbnails, key=lambda place: -facts.evidence.confidence[place])


def _picture(facts: Facts, place: int, title: str, remark: str) -> Picture:
    return Picture(facts.evidence.thumbnails[place], title, remark, str(facts.evidence.ids[place]))
