"""The learning rate over a run, as a share of its peak."""

import optax

from cifar_jax.config import ConfigDict
from cifar_jax.training.plan import Plan


def rate_schedule(config: ConfigDict, plan: Plan) -> optax.Schedule:
    options = config.optimizer
    steps = (options.schedule_epochs or plan.epochs) * plan.steps_per_epoch
    warmup = 0
    if options.schedule in ("warmup_cosine", "linear"):
        warmup = min(round(options.warmup_epochs * plan.steps_per_epoch), steps // 2)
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
