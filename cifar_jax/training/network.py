"""The config's network, made for a data set."""

import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import flax.linen as nn

from cifar_jax.errors import InputError
from cifar_jax.inference.forward import is_map, module_program, weights_of
from cifar_jax.inference.runner import Program
from cifar_jax.models.building import BUILT_IN, ModelFactory
from cifar_jax.models.convex import ConvexOrTwin
from cifar_jax.models.tracing.graph import outline
from cifar_jax.models.tracing.structure import Structure, trace, trace_training
from cifar_jax.models.user_code import SourceFiles, find_source_files

# The size that photos are trained at depends on the hardware, which must not change a run's
# identity. So a network is traced at this size for its hash.
HASHED_SIZE = (96, 96)
MOST_PARAMETERS = 10**10  # with their gradients and Adam's moments, 160 GB


@dataclass(frozen=True, eq=False)
class Network:
    """A Flax module, with what tracing it on one image has shown."""

    module: nn.Module
    structure: Structure
    image_shape: tuple[int, ...]
    factory: ModelFactory
    freeze: str | None = None  # a regular expression for the parameters that do not learn

    @classmethod
    def build(
        cls,
        factory: ModelFactory,
        image_shape: tuple[int, ...],
        classes: int,
        freeze: str | None,
        train_blocks: int | None = None,
    ) -> Self:
        """Make the factory's network for such images. Raises InputError if it fails on them.

        `freeze` and `train_blocks` are the config's. A parameter that either excludes is frozen.
        """
        module = factory(classes)
        if train_blocks is not None:
            early = _before_last_blocks(trace(module, image_shape, classes), train_blocks)
            freeze = "|".join(filter(None, (freeze, early))) or None
        return cls(
            module, trace(module, image_shape, classes, freeze), image_shape, factory, freeze
        )

    @property
    def built_in_name(self) -> str | None:
        """The `model.name` of a built-in network, or None for the user's own."""
        return next(
            (name for name, family in BUILT_IN.items() if type(self.module) is family), None
        )

    @property
    def has_linear_head(self) -> bool:
        """Whether it is built in, and its logits come straight from a dense layer named `head`."""
        head = self.structure.variables["params"].get("head", {})
        is_convex = isinstance(self.module, ConvexOrTwin)  # Its head may have no negative weight.
        return bool(self.built_in_name) and not is_convex and head.keys() == {"kernel", "bias"}

    @property
    def program(self) -> Program:
        """The network's forward pass, as pure functions of its weights and of pixels."""
        return module_program(
            self.module, any(is_map(layer.shape) for layer in self.structure.layers)
        )

    @cached_property
    def source(self) -> SourceFiles:
        """The files of the user's network, as they were when it was loaded or first asked for."""
        return find_source_files(map(type, self.structure.modules), self.factory.code)

    @property
    def helpers_hash(self) -> str | None:
        """A hash of the user's files that define no Flax module, or None if there are none."""
        helpers = sorted(set(self.source.files.values()) - set(self.source.defining))
        return hashlib.sha256(b"".join(helpers)).hexdigest() if helpers else None

    @cached_property
    def source_hash(self) -> str | None:
        """A hash of the user's network, or None for a built-in one.

        It covers the files that define its modules, and the computation that JAX traces for it. The
        latter shows what no such file does: a notebook's cells, a helper in another file, a
        function in `model.args`.
        """
        if self.built_in_name:
            return None
        sources = sorted(self.source.defining)
        try:
            graph = trace_training(self.module, (*HASHED_SIZE, self.image_shape[2]))
        except Exception:  # it works at its own size only
            graph = trace_training(self.module, self.image_shape)
        return hashlib.sha256(b"".join(sources) + repr(outline(graph)).encode()).hexdigest()

    def class_weight_paths(self, other_counts: Iterable[int]) -> set[str]:
        """Return the paths of the weights that belong to the classes, which is usually the head.

        They are found by tracing the network with other numbers of classes, and comparing shapes.
        """
        ours, paths = weights_of(self.structure.variables), set[str]()
        if self.has_linear_head:  # That saves the traces, which take seconds for a large network.
            return {"params/head/kernel", "params/head/bias"}
        for count in other_counts:
            with suppress(Exception):  # the network may allow just one count
                theirs = weights_of(trace(self.factory(count), self.image_shape, count).variables)
                paths |= ours.keys() ^ theirs.keys()
                paths |= {
                    p for p in ours.keys() & theirs.keys() if ours[p].shape != theirs[p].shape
                }
        if paths:
            return paths
        # Its class count is fixed in the code, so the class axis is known only by its length.
        classes = getattr(self.module, self.factory.class_count_field)
        last = [layer.name for layer in self.structure.layers if layer.parameters][-1:]
        fitting = {path for path, array in ours.items() if array.shape[-1:] == (classes,)}
        return {p for p in fitting for name in last if p.startswith(f"params/{name}/")} or fitting

    def check_linear_head(self) -> None:
        """Raise InputError unless a linear probe can be fitted to this network."""
        if not self.has_linear_head:
            raise InputError(
                f"a linear probe needs a built-in network that ends in a plain dense layer, which "
                f"{type(self.module).__name__} is not; use --config=finetune, whose "
                "model.freeze can keep any part of a network as it is"
            )

    def check_training(self, sizes: Iterable[tuple[int, int]]) -> None:
        """Raise InputError unless the network trains at these sizes and scores each image alone."""
        name = type(self.module).__name__
        if self.structure.parameters > MOST_PARAMETERS:
            raise InputError(
                f"{name} has {self.structure.parameters:,} parameters, which no device can train; "
                "check model.args and data.image_size"
            )
        # A built-in network at its full size is known to work.
        for size in {*sizes} - {self.image_shape[:2] if self.built_in_name else None}:
            try:
                trace_training(self.module, self.image_shape, size)
            except InputError:
                raise
            except Exception as error:
                shrunk = size != self.image_shape[:2]
                advice = "; if it needs one size, set --config.augment.sizes=1" * shrunk
                raise InputError(
                    f"{name} fails in training on images of {size[0]} x "
                    f"{size[1]}{advice}: {type(error).__name__}: {error}"
                ) from error
        if self.structure.batch_mixing.in_inference:
            raise InputError(
                f"outside training, {name}'s answer for one image depends on the other images in "
                "the batch, so its scores would not hold for single pictures. Look for a mean, a "
                "softmax or the like over axis 0 or over all axes; to normalise, use "
                "nn.BatchNorm(use_running_average=not train) or nn.LayerNorm"
            )


def _before_last_blocks(structure: Structure, count: int) -> str | None:
    """Return a pattern for the parameters before the last `count` blocks; None if that is all.

    A block is a direct child of the network with `block` in its name.
    """
    children = list(dict.fromkeys(layer.name.partition("/")[0] for layer in structure.layers))
    blocks = [place for place, name in enumerate(children) if "block" in name.lower()]
    if not blocks:
        raise InputError(
            f"model.train_blocks counts the layers with 'block' in their names, and "
            f"{type(structure.module).__name__} has none; choose its layers with model.freeze"
        )
    if count >= len(blocks):
        return None
    return f"^(?:{'|'.join(map(re.escape, children[: blocks[-count - 1] + 1]))})/"
