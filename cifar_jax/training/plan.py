"""The shape of a run in steps: how many there are, at what image size, and in which dispatches."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple, Self

from cifar_jax.config import Config
from cifar_jax.console import notice
from cifar_jax.errors import InputError

MOST_STEPS = 2**31 - 1  # the step is counted in an int32
SMALL_CROP = 8  # the recipes pad by no more than this, which is allowed on the tiniest images


class Stage(NamedTuple):
    """The steps that share an image size, and so a compiled step."""

    steps: range
    size: tuple[int, int]


@dataclass(frozen=True)
class Plan:
    """A config's epochs and shares, counted out in steps and pixels for one training split."""

    batch_size: int
    microbatches: int  # into which gradient accumulation divides each batch
    epochs: int
    steps_per_epoch: int
    schedule_steps: int  # the length of the learning rate's schedule, which may outlast the run
    warmup_steps: int  # as many as the config asks for
    sizes: tuple[tuple[int, int], ...]  # the height and width in each equal part of the run

    @classmethod
    def of(cls, config: Config, images: int, image_shape: tuple[int, ...]) -> Self:
        """The plan for training on so many `images`. An epoch drops those that fill no batch."""
        train, optimizer = config.train, config.optimizer
        steps_per_epoch = images // train.batch_size
        warms_up = optimizer.schedule in ("warmup_cosine", "linear")
        return cls(
            train.batch_size,
            train.accumulate,
            train.epochs,
            steps_per_epoch,
            schedule_steps=(optimizer.schedule_epochs or train.epochs) * steps_per_epoch,
            warmup_steps=round(optimizer.warmup_epochs * steps_per_epoch) if warms_up else 0,
            sizes=tuple(
                (_scaled(image_shape[0], share), _scaled(image_shape[1], share))
                for share in config.augment.sizes
            ),
        )

    def __str__(self) -> str:
        return f"epochs: {self.epochs}; batches: {self.steps_per_epoch:,} of {self.batch_size}"

    @property
    def microbatch_size(self) -> int:
        return self.batch_size // self.microbatches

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

    def ends_epoch(self, steps: range) -> bool:
        return steps.stop % self.steps_per_epoch == 0

    def dispatches(self, first: int, longest: int) -> list[range]:
        """The steps of each dispatch from `first` on. None crosses an epoch's or a stage's end."""
        dispatches, stage_ends = [], [stage.steps.stop for stage in self.stages]
        while first < self.steps:
            place = first % self.steps_per_epoch
            stop = first + min(longest - place % longest, self.steps_per_epoch - place)
            stop = min(stop, *(end for end in stage_ends if end > first))
            dispatches.append(range(first, stop))
            first = stop
        return dispatches


def check_plan(config: Config, plan: Plan, image_shape: tuple[int, ...]) -> None:
    """Raise `InputError` for a setting that is too large for these images, or for any run."""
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
    if plan.schedule_steps > MOST_STEPS:
        raise InputError(
            f"{plan.schedule_steps // plan.steps_per_epoch:,} epochs of {plan.steps_per_epoch:,} "
            f"steps are more than the {MOST_STEPS:,} steps that a run can take; lower train.epochs"
        )
    if plan.warmup_steps > (half := plan.schedule_steps // 2):
        notice(
            f"optimizer.warmup_epochs is {config.optimizer.warmup_epochs:g}, more than half of the "
            f"run, so the warm-up is cut to {half:,} of its {plan.schedule_steps:,} steps"
        )


def _scaled(side: int, share: float) -> int:
    """Never below 8 pixels, where little is saved and a network's last maps vanish."""
    return max(round(side * share), min(side, 8))
