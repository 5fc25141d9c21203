"""Everything on the devices that training changes."""

from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from clu import metrics

from cifar_jax.models.calling import Variables


@flax.struct.dataclass
class Metrics(metrics.Collection):
    loss: metrics.Average.from_output("loss")  # type: ignore[valid-type]
    accuracy: metrics.Average.from_output("correct")  # type: ignore[valid-type]


class TrainState(flax.struct.PyTreeNode):
    step: jax.Array
    key: jax.Array  # the seed's bits; as data, so that all seeds share one compiled step
    params: Any
    buffers: Variables  # BatchNorm's statistics, and any other collection of the network
    statistics: dict[str, jax.Array]  # what images are standardised by
    optimizer: optax.OptState
    average: Any  # of params and buffers; None unless `train.average_last` is set
    metrics: Metrics  # over this epoch so far

    @property
    def variables(self) -> Variables:
        return {"params": self.params, **self.buffers}


def new_state(
    variables: Variables,
    statistics: dict[str, Any],
    key: jax.Array,
    optimizer: optax.GradientTransformation,
    averaging: bool,
) -> TrainState:
    buffers = dict(variables)
    params = buffers.pop("params")
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        key=jax.random.key_data(key),
        params=params,
        buffers=buffers,
        statistics=statistics,
        optimizer=optimizer.init(params),
        average=(params, buffers) if averaging else None,
        metrics=Metrics.empty(),
    )
