"""Every recipe's step lowers for a TPU and a GPU. Neither is needed for that."""

import collections
import functools
import re

import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from stepping import network_of, planned, simulated_devices

from cifar_jax.config import recipe_names
from cifar_jax.data.dataset import Split
from cifar_jax.data.pipeline import Batch
from cifar_jax.devices import hardware
from cifar_jax.devices.hardware import AXIS, Placement
from cifar_jax.objective import Objective
from cifar_jax.ops.cpu.machine_code import ENTRY_POINT
from cifar_jax.training import engine
from cifar_jax.training.state import initial_state

COLLECTIVES = r"stablehlo\.(all_\w+|collective_\w+|reduce_scatter|send|recv)\b"
PRETRAINED = {  # a network for finetune that needs no download
    "model__name": "resnet",
    "model__args": {"widths": (64, 128, 256, 512), "blocks": (2, 2, 2, 2), "stem": "imagenet"},
}


@pytest.mark.slow
@pytest.mark.parametrize("recipe", [name for name in recipe_names() if name != "probe"])  # no step
def test_the_step_has_xlas_convolution_and_only_the_intended_collectives(
    recipe, configured, monkeypatch
):
    placement = Placement(Mesh(np.array(simulated_devices(4)), (AXIS,)), single_cores=False)
    monkeypatch.setattr(engine, "place_training", lambda *_: placement)
    monkeypatch.setattr(hardware, "on_accelerator", lambda: True)
    config = configured(recipe, **(PRETRAINED if recipe == "finetune" else {}))
    rows = np.arange(4096)
    train = Split(np.zeros((4096, 32, 32, 3), np.uint8), rows, rows % 10, rows, rows[:, None])
    structure = network_of(config, (32, 32, 3), 10).structure
    config, plan = planned(config, len(train), (32, 32, 3))
    trainer = engine.Engine(config, structure, Objective(10), plan)

    statistics = {"mean": np.zeros(3, np.float32), "std": np.ones(3, np.float32)}
    initial = functools.partial(initial_state, config, structure.module, trainer.task.optimizer)
    state = jax.eval_shape(initial, np.uint32(0), train.store[:1], statistics, {})
    steps = (trainer.steps_per_dispatch, trainer.plan.batch_size)
    shapes = ((*steps, 32, 32, 3), np.uint8), (steps, np.int32), (steps, np.int32)
    block = Batch(
        *(jax.ShapeDtypeStruct(*s, sharding=placement.sharding(None, AXIS)) for s in shapes)
    )
    step = jax.jit(trainer.dispatch(trainer.plan.stages[0]))

    kinds = collections.Counter(layer.kind for layer in structure.layers)
    # Each gradient, the loss and the accuracy; and each BatchNorm's sums, forward and backward.
    intended = {"all_reduce": len(jax.tree.leaves(state.params)) + 2 + 2 * kinds["BatchNorm"]}
    intended["all_reduce"] += kinds["Readout"]  # its channels' covariance
    if config.augment.mixup or config.augment.cutmix:
        intended["collective_permute"] = 2  # the partners' images, and their targets
    for platform in ("tpu", "cuda"):
        text = jax.export.export(step, platforms=[platform])(
            state, block, np.int32(1)
        ).mlir_module()
        assert collections.Counter(re.findall(COLLECTIVES, text)) == intended
        assert text.count("stablehlo.convolution") >= 2 * kinds["Conv"]
        assert ENTRY_POINT not in text and "callback" not in text  # the CPU's kernels; the host
