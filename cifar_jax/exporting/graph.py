"""An ONNX graph as plain Python values, while it is being put together."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

INPUT, OUTPUT = "pixels", "probabilities"

# The batch size that is traced. No layer has a multiple of so large a prime, so any side that is
# one stems from the batch. A symbolic size would turn every slice into a gather.
BATCH = 1_000_003

Value = str | np.ndarray  # the name of a tensor that depends on the pixels, or a constant


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


def has_batch(shape: Sequence[int]) -> bool:
    return any(side >= BATCH and side % BATCH == 0 for side in shape)


def integers(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int64)


@dataclass
class Graph:
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    def add(self, operator: str, *inputs: Value, output: str = "", **attributes: Any) -> str:
        """Append a node, and give the name of its result."""
        output = output or f"{operator}_{len(self.nodes)}"
        self.nodes.append(Node(operator, list(map(self._named, inputs)), output, attributes))
        return output

    def transposed(self, value: Value, order: Sequence[int]) -> Value:
        if isinstance(value, str):
            return self.add("Transpose", value, perm=list(map(int, order)))
        return value.transpose(order)

    def reshaped(self, value: Value, shape: Sequence[int]) -> Value:
        if isinstance(value, str):
            return self.add(
                "Reshape", value, integers([-1 if has_batch([n]) else n for n in shape])
            )
        return value.reshape(shape)

    def shape(self, sides: Sequence[int]) -> Value:
        """These sides as they will be for the batch that is run."""
        if not has_batch(sides):
            return integers(sides)
        per_image, fixed = np.divmod(integers(sides), BATCH)
        batch = self.add("Shape", INPUT, end=1)
        return self.add("Add", self.add("Mul", batch, per_image), fixed)

    def _named(self, value: Value) -> str:
        """A constant is named by its content, so that all the views share one set of weights."""
        if isinstance(value, str):
            return value
        content = f"{value.dtype}{value.shape}".encode() + value.tobytes()
        name = f"constant_{hashlib.sha256(content).hexdigest()[:16]}"
        self.constants[name] = value
        return name
