"""Fit a network's last layer to fixed features: multinomial logistic regression.

The features are centred and divided by one number, so that their mean squared length is 1. Then

    (sum of the images' cross-entropies) + penalty / 2 * |kernel|^2

is minimised, which is scikit-learn's `LogisticRegression` with C = 1 / penalty. The problem is
convex, so there is no seed, no learning rate and no epoch to choose: only the penalty. The centring
and the scale are folded into the result, which is a plain dense layer on the features as given.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cifar_jax.console import progress
from cifar_jax.data.splits import cuts
from cifar_jax.objective import log_probabilities

PENALTIES = (10.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)  # tried from the strongest down
DEFAULT_PENALTY = 0.03  # for when nothing can be held out to choose one
FOLDS = 5
MOST_ITERATIONS = 300
BLOCK_VALUES = 1 << 22  # logits in memory at a time


@dataclass(frozen=True, eq=False)
class Head:
    """A dense layer, with its weights shaped as Flax's are."""

    kernel: np.ndarray  # float32 (features, classes)
    bias: np.ndarray  # float32 (classes,)
    penalty: float

    def logits(self, features: np.ndarray) -> np.ndarray:
        """The scores, shaped (images, classes), of features shaped (images, features)."""
        return features @ self.kernel + self.bias


def fit_head(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    *,
    groups: np.ndarray | None = None,
    validation: tuple[np.ndarray, np.ndarray] | None = None,
    penalty: float | None = None,
    balance: str = "none",
) -> Head:
    """Fit a head, with the penalty that gives the least loss on images that it was not fitted to.

    Args:
        features: Shaped (images, features).
        labels: Each image's class, counted from 0.
        classes: How many there are. One that has no image is never the answer.
        groups: Images that share a value stay in one fold. By default each stands alone.
        validation: Features and labels on which to choose the penalty. Without them, it is chosen
            by cross-validation.
        penalty: Use this one, and choose none.
        balance: How uneven classes get an equal say, as in `data.balance`.
    """
    basis = _Basis.of(features)
    points = basis.coordinates(features)
    solver = _Solver(points, labels, classes, balance)
    if penalty is None and validation is not None:
        penalty = _best_penalty([(solver, basis.coordinates(validation[0]), validation[1])])
    elif penalty is None:
        trials = [
            (_Solver(points[~out], labels[~out], classes, balance), points[out], labels[out])
            for out in _fold_masks(labels, groups, FOLDS)
        ]
        penalty = _best_penalty(trials)
    kernel, bias = solver.solve(penalty)
    if balance == "logits":  # See `Objective.for_training`. Here the bias alone holds the shares.
        counts = np.bincount(labels, minlength=classes)
        bias = bias - np.log(np.where(counts, counts / counts[counts > 0].min(), 1))
    kernel = basis.axes @ kernel
    return Head(kernel.astype(np.float32), (bias - basis.mean @ kernel).astype(np.float32), penalty)


def cross_validated_logits(
    features: np.ndarray,
    labels: np.ndarray,
    classes: int,
    *,
    groups: np.ndarray | None = None,
    folds: int = FOLDS,
    penalty: float | None = None,
    balance: str = "none",
) -> np.ndarray:
    """Each image's logits, from a head that knows nothing of it or of its group.

    The cross-validation is nested: each fold's head chooses its penalty within the other folds.
    The arguments are those of `fit_head`. Raises ValueError if all images are of one group.
    """
    groups = np.arange(len(labels)) if groups is None else groups
    if not (masks := list(_fold_masks(labels, groups, folds))):
        raise ValueError("cross-validation needs at least two groups")
    logits = np.empty((len(labels), classes), np.float32)
    for out in progress(masks, desc="cross-validating", unit=" folds"):
        rest = features[~out], labels[~out], classes
        head = fit_head(*rest, groups=groups[~out], penalty=penalty, balance=balance)
        logits[out] = head.logits(features[out])
    return logits


def deal_folds(labels: np.ndarray, groups: np.ndarray | None, count: int) -> np.ndarray:
    """Each image's fold, always the same. With fewer groups than `count`, each group is a fold."""
    groups = np.arange(len(labels)) if groups is None else groups
    return cuts.dealt(labels, groups, np.random.default_rng(0).random(len(labels)), count)


def _fold_masks(labels: np.ndarray, groups: np.ndarray | None, count: int) -> Iterator[np.ndarray]:
    fold_of = deal_folds(labels, groups, count)
    return (fold_of == fold for fold in np.unique(fold_of) if fold_of.any())


def _best_penalty(trials: Sequence[tuple["_Solver", np.ndarray, np.ndarray]]) -> float:
    """Each trial is a solver, with the points and the labels that are held out from it."""
    # No penalty helps with a class that the solver has never met.
    known = [np.isin(labels, solver.present) for solver, _, labels in trials]
    if not any(mask.any() for mask in known):
        return DEFAULT_PENALTY
    losses: list[float] = []
    for penalty in PENALTIES:
        each = zip(trials, known, strict=True)
        losses.append(sum(s.loss(penalty, x[m], y[m]) for (s, x, y), m in each if m.any()))
        if np.argmin(losses) < len(losses) - 2:  # It has risen twice; weaker ones only cost more.
            break
    return PENALTIES[np.argmin(losses)]


@dataclass(frozen=True)
class _Basis:
    """The features' principal axes. Turning to them changes no solution, but finds it sooner.

    A hundred images span only a hundred of the axes, and each axis can get a step of its own size.
    """

    mean: np.ndarray
    axes: np.ndarray  # (features, axes); the common scale is folded in

    @classmethod
    def of(cls, features: np.ndarray) -> "_Basis":
        mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = features - mean
        is_wide = len(centred) < centred.shape[1]  # Decompose the smaller of the two products.
        product = centred @ centred.T if is_wide else centred.T @ centred
        squares, axes = np.linalg.eigh(product.astype(np.float64))
        kept = squares > 1e-7 * squares.max()  # The others are rounding errors.
        squares, axes = squares[kept], axes[:, kept]
        if is_wide:
            axes = centred.T @ axes / np.sqrt(squares)
        return cls(mean, (axes / np.sqrt(squares.sum() / len(features))).astype(np.float32))

    def coordinates(self, features: np.ndarray) -> np.ndarray:
        return (features - self.mean).astype(np.float32, copy=False) @ self.axes


class _Solver:
    """Solves one problem for one penalty after another, each from the solution before it."""

    def __init__(self, points: np.ndarray, labels: np.ndarray, classes: int, balance: str) -> None:
        self.present, self._labels, counts = np.unique(
            labels, return_inverse=True, return_counts=True
        )
        self._classes, self._class_weights = classes, np.ones(classes, np.float32)
        if balance in ("weights", "sampling"):  # Sampling equally often is weighting, on average.
            self._class_weights[self.present] = len(labels) / (len(counts) * counts)
        self._weights = self._class_weights[labels]
        self._points = np.column_stack([points, np.ones(len(points), np.float32)])  # 1 for the bias
        self._squares = np.einsum("ij,ij->j", self._points, self._points)
        self._solution = np.zeros((self._points.shape[1], len(counts)))

    def solve(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and the bias."""
        from scipy.optimize import minimize

        penalties = np.append(np.full(len(self._squares) - 1, penalty), 0)[:, None]
        # Roughly the inverse root of the curvature along each axis, which makes the valley round.
        step = (0.05 * self._squares[:, None] + penalties) ** -0.5

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            solution = flat.reshape(self._solution.shape) * step
            loss, gradient = self._loss_and_gradient(solution.astype(np.float32))
            loss += np.sum(penalties * solution**2) / 2
            return loss, ((gradient + penalties * solution) * step).ravel()

        options = {"maxiter": MOST_ITERATIONS, "ftol": 1e-5, "gtol": 1e-4}
        start = (self._solution / step).ravel()
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        self._solution = found.x.reshape(self._solution.shape) * step

        # The classes that are present have logits around their biases. The others lie well below.
        whole = np.zeros((len(self._solution), self._classes))
        whole[-1] = self._solution[-1].min() - np.log(2 * len(self._points))
        whole[:, self.present] = self._solution
        return whole[:-1], whole[-1]

    def loss(self, penalty: float, points: np.ndarray, labels: np.ndarray) -> float:
        """The summed cross-entropy of other images, under the solution for this penalty."""
        kernel, bias = self.solve(penalty)
        each = log_probabilities(points @ kernel + bias)[np.arange(len(labels)), labels]
        return float(-each @ self._class_weights[labels])

    def _loss_and_gradient(self, solution: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = 0.0, np.zeros_like(solution)
        size = max(BLOCK_VALUES // solution.shape[1], 1)
        for start in range(0, len(self._points), size):
            rows = slice(start, start + size)
            points, weights = self._points[rows], self._weights[rows]
            right = np.arange(len(points)), self._labels[rows]
            logs = log_probabilities(points @ solution)
            loss -= logs[right] @ weights
            # The cross-entropy's gradient at the logits is the probabilities minus the targets.
            errors = np.exp(logs, dtype=np.float32)
            errors[right] -= 1
            gradient += points.T @ (errors * weights[:, None])
        return loss, gradient
