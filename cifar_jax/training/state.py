"""The training state: every array that training changes, and how it starts."""

from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import optax
from clu import metrics
from jax import Array

from cifar_jax.config import Config
from cifar_jax.models import calling
from cifar_jax.models.calling import Variables
from cifar_jax.training.optimizers import projected

AVERAGE_EVERY, AVERAGE_KEEPS = 4, 0.7  # every so many steps, the average keeps this share of itself


@flax.struct.dataclass
class Metrics(metrics.Collection):
    """The running means of the loss and the accuracy."""

    loss: metrics.Average.from_output("loss")  # type: ignore[valid-type]
    accuracy: metrics.Average.from_output("correct")  # type: ignore[valid-type]


class TrainState(flax.struct.PyTreeNode):
    """What PyTorch keeps inside the model and the optimiser. Checkpoints use these names."""

    step: Array
    key: Array  # The seed is data here, and no constant, so all seeds share one compiled step.
    params: Any  # the weights that learn, as nested dictionaries of arrays
    buffers: Variables  # BatchNorm's statistics, and whatever else the network keeps
    statistics: dict[str, Array]  # the `mean` and `std` by which pixels are standardised
    optimizer: optax.OptState  # such as Adam's moments
    average: Any  # of the params and buffers; None unless `train.average_last` is set
    metrics: Metrics  # over this epoch so far

    @property
    def variables(self) -> Variables:
        """The network's weights, as Flax's `apply` takes them."""
        return {"params": self.params, **self.buffers}


def initial_state(
    config: Config,
    module: nn.Module,
    optimizer: optax.GradientTransformation,
    seed: Array,
    images: Array,
    statistics: dict[str, Array],
    pretrained: Variables,
) -> TrainState:
    """The state at step 0.

    `images` are a sample of the training split, from which some layers take their first values.
    Whatever `pretrained` holds replaces the fresh weights.
    """
    weights_key, training_key = jax.random.split(jax.random.key(seed))
    images = (images - statistics["mean"]) / statistics["std"]
    buffers = calling.overlay(calling.initialize(module, weights_key, images), pretrained)
    params = projected(buffers.pop("params"), config.optimizer.projection)
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        key=jax.random.key_data(training_key),
        params=params,
        buffers=buffers,
        statistics=statistics,
        optimizer=optimizer.init(params),
        average=(params, buffers) if config.train.average_last else None,
        metrics=Metrics.empty(),
    )


def average_weights(state: TrainState, steps: int, last_share: float) -> TrainState:
    """In the `last_share` of the run's steps, replace the weights by their moving average.

    That happens every few steps, and at the very last. Until then the average just follows them.
    """
    if state.average is None:
        return state
    steps_left = steps - state.step
    has_started = steps_left < round(last_share * steps) // AVERAGE_EVERY * AVERAGE_EVERY
    is_due = ~has_started | (steps_left % AVERAGE_EVERY == 0)
    keep = jnp.where(has_started, AVERAGE_KEEPS, 0)

    def blend(average: Array, new: Array) -> Array:
        return jnp.where(is_due, new + keep * (average - new), average).astype(new.dtype)

    weights = (state.params, state.buffers)
    average = jax.tree.map(blend, state.average, weights)
    params, buffers = jax.tree.map(lambda a, w: jnp.where(is_due, a, w), average, weights)
    return state.replace(params=params, buffers=buffers, average=average)
