"""Write a dense network as exchange files: plain arrays for NumPy, or a PyTorch state dict."""

from pathlib import Path

import numpy as np

from cifar_jax import objective
from cifar_jax.console import notice
from cifar_jax.errors import InputError
from cifar_jax.exporting.whole_model import Reloaded
from cifar_jax.files import write_json
from cifar_jax.inference import exchange
from cifar_jax.inference.classifier import Classifier, load, mean_over_views
from cifar_jax.inference.forward import variables_of
from cifar_jax.inference.saved_model import SavedModel

TORCH_ACTIVATIONS = {
    "elu": ("ELU", {}),
    "relu": ("ReLU", {}),
    "softplus": ("Softplus", {}),
    "leaky_relu": ("LeakyReLU", {}),
    "gelu": ("GELU", {"approximate": "tanh"}),
    "tanh": ("Tanh", {}),
}


def write_npz(classifier: Classifier, folder: Path) -> Reloaded:
    """Write the layers as NumPy arrays, and return the model as read back from them.

    Raises InputError unless the model is one of our dense networks.
    """
    model, layers = classifier.model, _layers(classifier.model)
    arrays = {
        f"{letter}{number}": array
        for number, layer in enumerate(layers)
        for letter, array in zip("Wb", layer, strict=True)
    }
    np.savez(folder / exchange.WEIGHTS, allow_pickle=False, **arrays)
    np.savez(folder / exchange.PREPROCESSING, allow_pickle=False, **_column_statistics(model))
    write_json(folder / exchange.CONFIG, model.description | {"activation": _activation(model)})
    if model.views != "plain" or model.temperature != 1:
        notice(
            f"the layers give one view's raw logits; to match `predict`, apply {exchange.CONFIG}'s "
            f"views ({model.views}) and temperature ({model.temperature:.3g})"
        )
    return load(folder).probabilities


def write_torch(classifier: Classifier, folder: Path) -> Reloaded:
    """Write a state dict for `torch.nn.Sequential`, and return the model as PyTorch runs it.

    The NumPy files are written too, so that the folder opens without PyTorch and without a pickle.
    Raises InputError unless the model is one of our dense networks.
    """
    import torch

    write_npz(classifier, folder)
    model, layers = classifier.model, _layers(classifier.model)
    state = {}
    for number, (kernel, bias) in enumerate(layers):  # an activation follows each
        state[f"{2 * number}.weight"] = torch.tensor(kernel.T).contiguous()
        state[f"{2 * number}.bias"] = torch.tensor(bias)
    torch.save(state, folder / exchange.STATE_DICT)

    name, options = TORCH_ACTIVATIONS[_activation(model)]
    network = torch.nn.Sequential()
    for inputs, outputs in (kernel.shape for kernel, _ in layers):
        network.append(torch.nn.Linear(inputs, outputs, device="meta"))  # draws no random numbers
        network.append(getattr(torch.nn, name)(**options))
    network[-1] = torch.nn.Identity()
    network.load_state_dict(
        torch.load(folder / exchange.STATE_DICT, weights_only=True), assign=True
    )
    with np.load(folder / exchange.PREPROCESSING) as saved:
        mean, deviation = saved["mean"], saved["std"]

    def logits(images: np.ndarray) -> np.ndarray:
        columns = (images.reshape(len(images), -1) / np.float32(255) - mean) / deviation
        return network(torch.from_numpy(columns)).detach().numpy()

    return lambda images: objective.probabilities(
        mean_over_views(logits, images, model.views)[0], model.temperature
    )


def _layers(model: SavedModel) -> list[exchange.Layer]:
    if model.stablehlo or model.network.name != exchange.NETWORK:
        raise InputError(
            f"the exchange files hold only our dense networks (the recipes ioc and mlp), and this "
            f"is {model.network.name}; use --format=onnx or --format=stablehlo"
        )
    parameters = variables_of(model.weights)["params"]
    layers = (parameters[name] for name in exchange.layer_names(len(parameters)))
    # A kernel's name says whether training constrained it, which no longer matters.
    return [(next(layer[key] for key in layer if key != "bias"), layer["bias"]) for layer in layers]


def _activation(model: SavedModel) -> str:
    return model.network.args.get("activation", exchange.ACTIVATION)


def _column_statistics(model: SavedModel) -> dict[str, np.ndarray]:
    """Return the mean and the deviation of each flattened pixel, on a scale from 0 to 1."""
    return {
        name: np.broadcast_to(values / 255, model.image_shape).ravel()
        for name, values in variables_of(model.weights)["preprocessing"].items()
    }
