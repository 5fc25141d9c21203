"""Start fine-tuning from a linear probe's head.

A random head sends large, meaningless gradients into the pretrained layers, and they spoil the
features before the head has learnt anything. Kumar et al., 2022, arXiv:2202.10054.
"""

import numpy as np

from cifar_jax.analysis.linear_head import fit_head
from cifar_jax.devices import hosts
from cifar_jax.models.calling import Variables
from cifar_jax.models.pretrained import family_named
from cifar_jax.training.setup import Setup


def with_first_head(setup: Setup, statistics: dict[str, np.ndarray]) -> Variables:
    """Return the run's starting weights, with a fitted head if `model.init_head` asks for one.

    `statistics` are the `mean` and `std` by which the run standardises pixels.
    """
    config, given, splits = setup.config, setup.pretrained, setup.dataset.splits
    family = family_named(setup.network.built_in_name)
    if config.model.init_head != "probe" or not (family and given) or "head" in given["params"]:
        return given
    backbone = setup.start.backbone(setup.dataset.image_shape, statistics)
    train, validation = splits["train"], splits.get("validation")
    validation = validation and validation.unseen()
    head = fit_head(
        backbone.of_split(train),
        train.labels,
        len(setup.dataset.classes),
        groups=train.groups,
        validation=(backbone.of_split(validation), validation.labels) if validation else None,
        balance=config.data.balance,
    )
    # Hosts may round differently, and their copies of the weights must be the same to the bit.
    fitted = hosts.from_leader({"kernel": head.kernel, "bias": head.bias})
    return given | {"params": given["params"] | {"head": fitted}}
