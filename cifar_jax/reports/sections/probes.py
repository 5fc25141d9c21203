"""The convexity check and the effect of label noise, for the runs that have them."""

from collections.abc import Iterator

from cifar_jax.reports.blocks import Section, Table, Text
from cifar_jax.reports.facts import Facts
from cifar_jax.reports.wording import percent
from cifar_jax.runs.records import ConvexityCheck, LabelNoise

NOISE_FIGURES = {
    "validation_accuracy": "Validation accuracy",
    "right_labels_fitted": "Right labels fitted",
    "wrong_labels_memorised": "Wrong labels memorised",
    "wrong_labels_corrected": "Wrong labels answered with the true class",
}


def probes(facts: Facts) -> Iterator[Section]:
    """A section for each of the two that the run has."""
    if check := facts.metrics.convexity:
        yield _convexity(check)
    if noise := facts.metrics.label_noise:
        yield _label_noise(noise)


def convexity_verdict(check: ConvexityCheck) -> str:
    """The outcome of the check in a few words."""
    if check.passed:
        return "passed"
    return "failed" if check.constrained else "failed, as an unconstrained twin should"


def _convexity(check: ConvexityCheck) -> Section:
    story = (
        f"The check {convexity_verdict(check)}. If a logit f is convex, then f(ta + (1 - t)b) is "
        "at most t f(a) + (1 - t) f(b): Jensen's inequality. The saved model was tried on "
        f"{check.pairs:,} pairs of real images, each with a random t, for every class."
    )
    rows = [
        ("Weights past the first layer are 0 or more", check.weights, check.negative_weights),
        ("Jensen's inequality holds", check.inequalities, check.violations),
    ]
    table = Table(["", "Checked", "Failed"], [[a, f"{b:,}", f"{c:,}"] for a, b, c in rows])
    return Section("Convexity", [Text(story), table])


def _label_noise(noise: LabelNoise) -> Section:
    story = f"{percent(noise.changed)} of the training labels differ from the source's own. "
    if noise.last.validation_accuracy is None:
        story += "There is no validation split, so the last epoch is the model. "
    else:
        story += (
            "Validation was clean: it kept the source's labels, as test did. Choosing the best "
            "epoch by it is a help that data with wrong labels throughout would not give. "
        )
    story += "A wrong label is memorised if the network answers with it for that training image."
    if counts := noise.counts:
        story += (
            f" These shares are of {counts.right_labels:,} right labels, "
            f"{counts.wrong_labels:,} wrong ones, and {counts.validation:,} validation "
            "images."
        )
    epochs = noise.best, noise.last
    header = ["", f"Best: epoch {noise.best.epoch}", f"Last: epoch {noise.last.epoch}"]
    rows = [
        [title, *(percent(getattr(e, key)) for e in epochs)] for key, title in NOISE_FIGURES.items()
    ]
    return Section("Label noise", [Text(story), Table(header, rows)])
