"""The shape of a run in steps: how many, at what image size, and in which dispatches."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from cifar_jax.config import ConfigDict
from cifar_jax.errors import InputError

AUTO_STEPS_PER_EPOCH = 64  # what `batch_size=auto` aims for
AUTO_BATCH_SIZES = (16, 128)
AUTO_EPOCHS = (3, 200)
MOST_STEPS = 2**31 - 1  # the step is counted in an int32
SMALL_CROP = 8  # the recipes pad by no more than this, which is allowed on the tiniest images


class Stage(NamedTuple):
    """The steps that share an image size, and so a compiled step."""

    steps: range
    size: tuple[int, int]


@dataclass(frozen=True)
class Plan:
    batch_size: int
    epochs: int
    steps_per_epoch: int
    sizes: tuple[tuple[int, int], ...]  # height and width in each equal part of the run
    pieces: int = 1  # that each batch passes through the network in

    @classmethod
    def of(cls, config: ConfigDict, images: int, image_shape: tuple[int, ...]) -> Self:
        batch_size, epochs = config.train.batch_size, config.train.epochs
        if batch_size == "auto":
            batch_size = _clip(
                2 ** round(math.log2(images / AUTO_STEPS_PER_EPOCH)), AUTO_BATCH_SIZES
            )
        if epochs == "auto":
            epochs = _clip(
                round(config.train.auto_images * (images / 1000) ** 0.5 / images), AUTO_EPOCHS
            )
        batch_size = min(batch_size, images)
        pieces = min(config.train.accumulate, batch_size)
        batch_size -= batch_size % pieces  # only a batch that the data has decided can be uneven
        sizes = tuple(
            (_scaled(image_shape[0], share), _scaled(image_shape[1], share))
            for share in config.augment.sizes
        )
        return cls(batch_size, epochs, images // batch_size, sizes, pieces)

    def __str__(self) -> str:
        return f"epochs: {self.epochs}; batches: {self.steps_per_epoch:,} of {self.batch_size}"

    @property
    def piece_size(self) -> int:
        return self.batch_size // self.pieces

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @property
    def stages(self) -> list[Stage]:
        """However short the run, it ends at the last size."""
        stages, start, parts = [], 0, 0
        for size, same in itertools.groupby(self.sizes):
            parts += len(list(same))
            stop = self.steps * parts // len(self.sizes)
            stages.append(Stage(range(start, stop), size))
            start = stop
        return stages

    def stage_of(self, step: int) -> Stage:
        return next(stage for stage in self.stages if step in stage.steps)

    def spans(self, first: int, longest: int) -> Iterator[range]:
        """The steps of each dispatch from `first` on. None crosses an epoch's or a stage's end."""
        stage_ends = [stage.steps.stop for stage in self.stages]
        while first < self.steps:
            place = first % self.steps_per_epoch
            stop = first + min(longest - place % longest, self.steps_per_epoch - place)
            stop = min(stop, *(end for end in stage_ends if end > first))
            yield range(first, stop)
            first = stop


def check_sizes(config: ConfigDict, plan: Plan, image_shape: tuple[int, ...]) -> None:
    """Raise InputError for a setting that is too large for these images, or for any run."""
    side, images = max(image_shape[:2]), f"images of {image_shape[0]} x {image_shape[1]}"
    if (crop := config.augment.crop) > max(side, SMALL_CROP):
        raise InputError(
            f"augment.crop is {crop}, which would shift {images} out of sight; "
            f"try {max(side // 8, 1)}"
        )
    if (cutout := config.augment.cutout) >= side:
        raise InputError(
            f"augment.cutout is {cutout}, which would erase the whole of {images}; try {side // 3}"
        )
    epochs = config.optimizer.schedule_epochs or plan.epochs
    if epochs * plan.steps_per_epoch > MOST_STEPS:
        raise InputError(
            f"{epochs:,} epochs of {plan.steps_per_epoch:,} steps are more than the "
            f"{MOST_STEPS:,} steps that a run can take; lower train.epochs"
        )


def _clip(value: float, limits: tuple[int, int]) -> int:
    return int(min(max(value, limits[0]), limits[1]))


def _scaled(side: int, share: float) -> int:
    """Never below 8 pixels, where little is saved and a network's last maps vanish."""
    return max(round(side * share), min(side, 8))
