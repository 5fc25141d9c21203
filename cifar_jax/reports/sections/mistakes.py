"""Where the model fails: by pair of classes, by class, and picture by picture."""

import numpy as np

from cifar_jax.analysis.metrics import confusion_matrix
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
from cifar_jax.reports.figures.confusion import cell_key, classes_to_draw, confusion_figure
from cifar_jax.reports.wording import ABSENT, counted, percent

LONGEST_TABLE = 20


def confusion(facts: Facts) -> Section:
    evidence, classes = facts.evidence, facts.classes
    counts = confusion_matrix(evidence.labels, evidence.predictions, len(classes))
    caption = f"The {facts.images}. Blue is right; the deeper the orange, the commoner the mistake."
    if (drawn := len(classes_to_draw(counts))) < len(classes):
        caption += f" These are the {drawn} most confused of {len(classes):,} classes."
    figure = Figure("confusion", confusion_figure(counts, classes), caption)
    matrix = Matrix(figure, _cells(facts, counts))
    return Section(
        "Classes", [matrix, Text("Each class, the weakest first:"), *_class_tables(facts, counts)]
    )


def _cells(facts: Facts, counts: np.ndarray) -> dict[str, Cell]:
    """The commonest mistake comes first: the page opens on it."""
    evidence, classes = facts.evidence, facts.classes
    filled = np.argwhere(counts).tolist()
    drawn = set(classes_to_draw(counts).tolist())
    cells = {
        cell_key(label, guess): Cell(
            f"{counted(counts[label, guess], 'picture')} labelled {classes[label]}, "
            + ("predicted rightly" if label == guess else f"predicted {classes[guess]}")
        )
        for label, guess in sorted(filled, key=lambda at: (at[0] == at[1], -counts[at[0], at[1]]))
        if {label, guess} <= drawn
    }
    for place in _most_confident_first(facts):
        cell = cells.get(cell_key(evidence.labels[place], evidence.predictions[place]))
        if cell and len(cell.pictures) < PER_CELL:
            cell.pictures.append(_picture(facts, place, percent(evidence.confidence[place]), ""))
    return cells


def _class_tables(facts: Facts, counts: np.ndarray) -> list[Block]:
    wrong = counts - np.diag(counts.diagonal())
    rows = []
    for scores, taken_for in zip(facts.scores["per_class"], wrong, strict=True):
        rival = f"{facts.classes[taken_for.argmax()]} ({taken_for.max():,})"
        cells = [
            scores["name"],
            rival if taken_for.any() else ABSENT,
            f"{scores['count']:,}" if scores["count"] else "absent",
            *(percent(scores[name]) for name in ("precision", "recall", "f1")),
        ]
        rows.append((scores["f1"] if scores["count"] else 2, cells))
    weakest_first = [cells for _, cells in sorted(rows, key=lambda row: row[0])]
    header = ["Class", "Often taken for", "Images", "Precision", "Recall", "F1"]
    if len(rows) <= LONGEST_TABLE:
        return [Table(header, weakest_first, words=2)]
    return [
        Table(header, weakest_first[:10], words=2),
        Table(header, weakest_first[10:], words=2, folded=f"The other {len(rows) - 10:,} classes"),
    ]


def confident_mistakes(facts: Facts) -> Section:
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
