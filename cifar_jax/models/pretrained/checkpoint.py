"""Take PyTorch's layers out of a file's tensors, and store them as Flax does."""

import re

import numpy as np

from cifar_jax.models.pretrained.family import Tensors


class Checkpoint:
    """Tensors with timm's names, which a converter moves to our paths one layer at a time.

    Every method raises KeyError for a tensor that is missing.
    """

    def __init__(self, tensors: Tensors, old_head: str) -> None:
        """The layer `old_head` is left out, since it belongs to the classes of pretraining."""
        self._weights: Tensors = {}
        self._left = {
            name: array
            for name, array in tensors.items()
            if not name.startswith(f"{old_head}.") and not name.endswith("num_batches_tracked")
        }

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def count(self, prefix: str) -> int:
        """Return how many numbered layers, `prefix.0` and so on, have not been moved yet."""
        found = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", name) for name in self._left)
        return len({match[1] for match in found if match})

    def take(self, name: str) -> np.ndarray:
        """Remove one tensor, and return it."""
        return self._left.pop(name)

    def put(self, path: str, array: np.ndarray, collection: str = "params") -> None:
        """Store one array under our path."""
        self._weights[f"{collection}/{path}"] = array.astype(np.float32, copy=False)

    def conv(self, theirs: str, ours: str) -> None:
        """PyTorch's kernels are (outputs, inputs, height, width); ours end in (inputs, outputs)."""
        self.put(f"{ours}/kernel", self.take(f"{theirs}.weight").transpose(2, 3, 1, 0))
        self._bias(theirs, ours)

    def dense(self, theirs: str, ours: str) -> None:
        """Move a linear layer, which timm may have stored as a 1 x 1 convolution."""
        kernel = self.take(f"{theirs}.weight")
        self.put(f"{ours}/kernel", kernel.reshape(kernel.shape[:2]).T)
        self._bias(theirs, ours)

    def layer_norm(self, theirs: str, ours: str) -> None:
        """Move a normalisation's scale and bias."""
        self.put(f"{ours}/scale", self.take(f"{theirs}.weight"))
        self._bias(theirs, ours)

    def batch_norm(self, theirs: str, ours: str) -> None:
        """Move a normalisation's scale and bias, and its running statistics."""
        self.layer_norm(theirs, ours)
        for statistic in ("mean", "var"):
            array = self.take(f"{theirs}.running_{statistic}")
            self.put(f"{ours}/{statistic}", array, "batch_stats")

    def mlp(self, theirs: str, ours: str) -> None:
        """Move both layers of an MLP."""
        self.dense(f"{theirs}.fc1", f"{ours}/expand")
        self.dense(f"{theirs}.fc2", f"{ours}/project")

    def _bias(self, theirs: str, ours: str) -> None:
        if f"{theirs}.bias" in self:
            self.put(f"{ours}/bias", self.take(f"{theirs}.bias"))

    def finish(self) -> Tensors:
        """Return our weights. A tensor that is left over means another network: a KeyError."""
        if self._left:
            raise KeyError(min(self._left))
        return self._weights
