"""The learning rate over a run, as a share of its peak."""

import optax

from cifar_jax.config import ConfigDict
from cifar_jax.console import notice
from cifar_jax.training.plan import Plan


def announce_short_warmup(config: ConfigDict, plan: Plan) -> None:
    """Print a notice if the warm-up is cut, as it is when it would take over half of the run."""
    steps, wanted = _scheduled_steps(config, plan)
    if wanted > steps // 2:
        notice(
            f"optimizer.warmup_epochs is {config.optimizer.warmup_epochs:g}, more than half of the "
            f"run, so the warm-up is cut to {steps // 2:,} of its {steps:,} steps"
        )


def _scheduled_steps(config: ConfigDict, plan: Plan) -> tuple[int, int]:
    """The length of the schedule, and of the warm-up that the config asks for."""
    options = config.optimizer
    warmup_epochs = options.warmup_epochs if options.schedule in ("warmup_cosine", "linear") else 0
    epochs = options.schedule_epochs or plan.epochs
    return epochs * plan.steps_per_epoch, round(warmup_epochs * plan.steps_per_epoch)


def rate_schedule(config: ConfigDict, plan: Plan) -> optax.Schedule:
    """From a step to its learning rate, as a share of the peak."""
    options = config.optimizer
    steps, warmup = _scheduled_steps(config, plan)
    warmup = min(warmup, steps // 2)
    averaged = round(config.train.average_last * steps)  # the rate rests while weights are averaged
    falling = max(steps - warmup - averaged, 1)

    if options.schedule == "constant":
        fall = optax.constant_schedule(1.0)
    elif options.schedule == "linear":
        fall = optax.linear_schedule(1.0, options.final_rate, falling)
    else:
        fall = optax.cosine_decay_schedule(1.0, falling, options.final_rate)
    climb = optax.linear_schedule(options.warmup_start, 1.0, max(warmup, 1))
    schedule = optax.join_schedules([climb, fall], [warmup])
    if options.step_per_epoch:
        return lambda step: schedule(step - step % plan.steps_per_epoch)
    return schedule
