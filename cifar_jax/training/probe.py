"""The linear probe: the backbone stays as it is, and only the head is fitted, to its features.

There is no loop and no checkpoint. The slow part is the backbone's one pass over each picture, and
the feature cache keeps that, so a run that was stopped loses almost nothing.
"""

import time
from dataclasses import replace

import numpy as np

from cifar_jax.analysis.calibration import fit_temperature
from cifar_jax.analysis.linear_head import FOLDS, Head, cross_validated_logits, fit_head
from cifar_jax.data.dataset import Split, pixel_statistics
from cifar_jax.data.splits.seen import mark_seen
from cifar_jax.devices import hosts
from cifar_jax.inference.backbone import HEAD, Backbone
from cifar_jax.inference.classifier import Classifier
from cifar_jax.inference.forward import weights_of
from cifar_jax.inference.logit_tables import joined, per_image, row_blocks
from cifar_jax.inference.runner import Runner
from cifar_jax.inference.saved_model import SavedModel
from cifar_jax.runs.folder import Run
from cifar_jax.training.familiar import probe_with_novelty
from cifar_jax.training.fitted import Fitted, OutOfFold, describe_model, loss_and_hit, runner_for
from cifar_jax.training.history import Epoch, History, write_history
from cifar_jax.training.setup import Setup, TrialCache


def fit_probe(setup: Setup, run: Run, cache: TrialCache) -> Fitted:
    """Fit the head, calibrate it, and save the whole network as the run's model.

    Without a validation split, cross-validation on the training images takes its place.
    """
    started, config, dataset = time.perf_counter(), setup.config, setup.dataset
    train, validation = dataset.splits["train"], dataset.splits.get("validation")
    validation = validation and (validation.unseen() or validation)
    backbone = backbone_of(setup)
    features = backbone.of_split(train)
    held_out = (backbone.of_split(validation), validation.labels) if validation else None
    if backbone.computed or not config.data.group_by_features:  # or else grouping has said it
        backbone.announce(len(train) + len(validation or ()))

    penalty = None if config.train.head_penalty == "auto" else config.train.head_penalty
    head = fit_head(
        features,
        train.labels,
        len(dataset.classes),
        groups=train.groups,
        validation=held_out,
        penalty=penalty,
        balance=config.data.balance,
    )
    out_of_fold, validation_logits, temperature = None, None, 1.0
    val_loss = val_accuracy = None
    if held_out:
        logits, labels = _logits(head, held_out[0]), held_out[1]
        validation_logits, temperature = (logits, logits), fit_temperature(logits, labels)
        val_loss, val_accuracy = _loss_and_accuracy(logits, labels)
    elif out_of_fold := _cross_validate(setup, features, penalty):
        temperature = out_of_fold.temperature

    weights = backbone.weights | {f"{HEAD}kernel": head.kernel, f"{HEAD}bias": head.bias}
    model = replace(describe_model(setup, weights, cache), temperature=temperature)
    model = probe_with_novelty(model, setup, features)
    epoch = Epoch(
        *_loss_and_accuracy(_logits(head, features), train.labels),
        val_loss,
        val_accuracy,
        learning_rate=0.0,
        epoch=1,
        seconds=time.perf_counter() - started,
    )
    if hosts.is_leader():
        model.save(run.model)
        write_history(run.history, [epoch])
    return Fitted(
        _FromFeatures(model, runner_for(setup, model, cache), backbone, head),
        History(epochs=(epoch,), best_epoch=1),
        earlier_seconds=0.0,
        stopped_early=False,
        last_weights=weights,
        validation=validation,
        validation_logits=validation_logits,
        head_penalty=head.penalty,
        out_of_fold=out_of_fold,
    )


def backbone_of(setup: Setup) -> Backbone:
    """The starting weights without their head, for the run's pictures."""
    config, dataset, name = setup.config, setup.dataset, setup.network.built_in_name
    assert name  # `Network.check_linear_head` has seen to that.
    train = dataset.splits["train"]
    statistics = setup.start.statistics or pixel_statistics(train, config.data.normalize)
    weights = weights_of(setup.pretrained, statistics)
    return Backbone(name, config.model.args, weights, dataset.image_shape)


def _cross_validate(setup: Setup, features: np.ndarray, penalty: float | None) -> OutOfFold | None:
    """Score each training image with a head of the other folds. None if no class has two groups."""
    dataset, train = setup.dataset, setup.dataset.splits["train"]
    groups = np.arange(len(train)) if train.groups is None else train.groups
    classes, true = len(dataset.classes), dataset.true_labels
    # When a class's only group is held out, the head has never met that class.
    pairs = np.unique(np.column_stack([train.labels, groups]), axis=0)
    group_counts = np.bincount(pairs[:, 0], minlength=classes)
    if (is_learnable := group_counts[train.labels] > 1).sum() == 0:
        return None
    logits = cross_validated_logits(
        features,
        train.labels,
        classes,
        groups=groups,
        penalty=penalty,
        balance=setup.config.data.balance,
    )
    # As with a validation split, labels that were changed on purpose do not judge the answers.
    split = train if true is None else replace(train, labels=true)
    if len(setup.start.trained_on.hashes):
        split = mark_seen(split, setup.start.trained_on)
    counts = np.ones(len(split), bool) if split.seen is None or split.seen.all() else ~split.seen
    calibrating = counts & is_learnable if (counts & is_learnable).any() else counts
    return OutOfFold(
        split,
        logits[counts],
        folds=min(FOLDS, len(np.unique(groups))),
        temperature=fit_temperature(logits[calibrating], split.labels[calibrating]),
        lone_classes=tuple(np.array(dataset.classes)[group_counts == 1].tolist()),
    )


class _FromFeatures(Classifier):
    """Scores a split from its cached features, so that the backbone sees no picture twice."""

    def __init__(self, model: SavedModel, runner: Runner, backbone: Backbone, head: Head) -> None:
        super().__init__(model, runner)
        self._split_features, self._fitted_head = backbone.of_split, head

    def split_logits(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        logits = _logits(self._fitted_head, self._split_features(split))
        return logits, logits


def _logits(head: Head, features: np.ndarray) -> np.ndarray:
    return joined((head.logits(features[rows]) for rows in row_blocks(features)), len(features))


def _loss_and_accuracy(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    losses, hits = per_image(loss_and_hit, logits, labels)
    return float(losses.mean()), float(hits.mean())
