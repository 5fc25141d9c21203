"""From the same weights and batches, each reference recipe trains as it does in PyTorch."""

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict
from stepping import as_batch, first_state, make_task, mapped_step

from cifar_jax.config import default_config
from cifar_jax.models import calling

torch = pytest.importorskip("torch", reason="PyTorch is the independent answer here")
from torch_recipes import RECIPES, STEPS_PER_EPOCH  # noqa: E402

BATCH, STEPS = 4, 5
LARGE = ("resnet", "resnet_early_stop", "residual_cnn")


def paired(network, variables, net):
    """Our arrays in PyTorch's layout, each beside its PyTorch tensor. Both list layers in order."""
    flat = flatten_dict(variables, sep="/")
    names = [layer.name for layer in network.structure.layers if layer.parameters]
    layers = [layer for layer in net.modules() if hasattr(layer, "weight")]
    for name, layer in zip(names, layers, strict=True):
        for path, array in flat.items():
            owner, _, leaf = path.partition("/")[2].rpartition("/")
            if owner == name:
                theirs = {"bias": "bias", "mean": "running_mean", "var": "running_var"}.get(
                    leaf, "weight"
                )
                array = np.array(array)
                yield (
                    path,
                    array.transpose(3, 2, 0, 1) if array.ndim == 4 else array.T,
                    getattr(layer, theirs),
                )


def assert_close(ours, theirs, tolerance, what):
    theirs = theirs.detach().numpy()
    assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs) + 1e-9, what


@pytest.mark.parametrize(
    "recipe", [pytest.param(name, marks=[pytest.mark.slow] * (name in LARGE)) for name in RECIPES]
)
def test_recipe_matches_pytorch(recipe, configured):
    config = configured(
        recipe, train__batch_size=BATCH, model__dropout=0.0, augment=default_config().augment
    )
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (STEPS, BATCH, 32, 32, 3), dtype=np.uint8)
    labels = rng.integers(0, 10, (STEPS, BATCH))
    images = (pixels - 120.0) / 60
    task, network = make_task(config, pixels[0], 10, BATCH * STEPS_PER_EPOCH)
    state = first_state(task, pixels[0])

    make_net, make_optimizer, rate = RECIPES[recipe]
    net = make_net().double()
    for _, ours, theirs in paired(network, state.variables, net):
        theirs.data.copy_(torch.from_numpy(ours))
    optimizer = make_optimizer(net)
    inputs, targets = torch.from_numpy(images).permute(0, 1, 4, 2, 3), torch.from_numpy(labels)

    infer = jax.jit(lambda variables, x: calling.infer(task.module, variables, x))
    assert_close(infer(state.variables, images[0]), net.eval()(inputs[0]), 1e-4, "float32 logits")

    def objective(params):
        logits, *_ = calling.train(
            task.module, state.variables | {"params": params}, images[0], jax.random.key(0)
        )
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels[0]).mean(), logits

    with jax.enable_x64(True):
        state = jax.tree.map(lambda x: x.astype(np.float64) if x.dtype == np.float32 else x, state)
        gradients, logits = jax.jit(jax.grad(objective, has_aux=True))(state.params)
        step = mapped_step(task)
        for index in range(STEPS):
            state, _ = step(state, as_batch(pixels[index], labels[index]))
            state = jax.device_get(state)
            optimizer.zero_grad()
            their_logits = net.train()(inputs[index])
            torch.nn.functional.cross_entropy(their_logits, targets[index]).backward()
            if index == 0:
                assert_close(logits, their_logits, 1e-9, "logits")
                for path, ours, theirs in paired(network, {"params": gradients}, net):
                    assert_close(ours, theirs.grad, 1e-8, f"gradient of {path}")
            for group in optimizer.param_groups:
                group["lr"] = rate(index)
            optimizer.step()
            if recipe == "ioc":
                weight = net[-1].weight.data
                weight.copy_(torch.where(weight < 0, torch.exp(weight - 5), weight))

        for path, ours, theirs in paired(network, state.variables, net):
            assert_close(ours, theirs, 2e-5, path)
        assert_close(
            infer(state.variables, images[0]), net.eval()(inputs[0]), 2e-5, "trained logits"
        )
