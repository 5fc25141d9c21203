"""Every config key, as a field of a frozen dataclass.

The defaults, the checks and docs/config.md all come from these fields. Users write a `ConfigDict`,
in which some keys may be `auto`. `training/resolving.py` decides each of those once, and the rest
of the code only sees the `Config` that results. So a field's type is that of its resolved value.
"""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from ml_collections import ConfigDict

from cifar_jax.config.kinds import (
    AUTO,
    FLAG,
    FRACTION,
    POSITIVE,
    PROBABILITY,
    TABLE,
    TEXT,
    Kind,
    either,
    number,
    one_of,
    optional,
    several,
    whole,
)
from cifar_jax.objective import LOSSES

EPOCHS, SIDE = whole(1, 1_000_000), whole(1, 1024)
OPTIMIZERS = one_of("adamw", "adam", "sgd", "muon")
FOLDER_NAME = Kind(
    "letters, digits, dots, dashes and underscores",
    lambda value: isinstance(value, str) and bool(re.fullmatch(r"\w[\w.-]*", value)),
)
READING_KEYS = ("file_column", "label_column", "label_pattern", "ignore")  # how to read a source


class Key(NamedTuple):
    """A key's default, the values that it accepts, and its meaning."""

    default: Any
    kind: Kind
    doc: str


def key(default: Any, kind: Kind, doc: str) -> Any:
    """Declare a dataclass field as a config key."""
    metadata = {"key": Key(default, kind, doc)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=dict, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


class Section:
    """One group of keys, such as `train`."""

    @classmethod
    def of(cls, values: ConfigDict) -> Self:
        """A frozen copy of the same group of a checked `ConfigDict`."""
        plain = values.to_dict().items()
        return cls(**{name: tuple(v) if isinstance(v, list) else v for name, v in plain})


@dataclass(frozen=True)
class DataConfig(Section):
    source: str = key(
        "cifar10", TEXT, "The pictures: `cifar10`, `cifar100`, `digits`, `tfds:NAME`, or a path."
    )
    image_size: int | tuple[int, int] | None = key(
        None,
        optional(either(SIDE, several(SIDE, 2))),
        "The size to train at: one side, or a height and a width. With None, small images keep "
        "their size and photos are shrunk.",
    )
    max_image_size: int | tuple[int, int] = key(
        (64, 128),
        either(whole(8, 1024), several(whole(8, 1024), 2)),
        "Without `image_size`, photos are shrunk to this side. Of two values, the first is for a "
        "CPU and the second for an accelerator.",
    )
    min_image_size: int = key(
        1, SIDE, "Without `image_size`, smaller pictures are enlarged to this side."
    )
    resize: str = key(
        "stretch",
        one_of("stretch", "crop", "pad"),
        "How a picture of another shape is fitted: by stretching it, by cropping its middle, or "
        "by padding it with black.",
    )
    channels: int | None = key(
        None, optional(one_of(1, 3)), "1 for grey or 3 for colour. None follows the pictures."
    )
    file_column: str | None = key(None, optional(TEXT), "The label table's column of file names.")
    label_column: str | None = key(
        None,
        optional(TEXT),
        "The label table's column of labels. `folders` takes the class folders' names instead.",
    )
    group_column: str | None = key(
        None, optional(TEXT), "The label table's column of groups, such as patients."
    )
    group_by: str = key(
        "auto",
        TEXT,
        "Which pictures must stay in one split. `auto` uses all the evidence; `folder` uses the "
        "subfolders and copies; `copies` uses copies alone; `none` uses only equal pixels. Or give "
        "a regular expression whose first group, found in a picture's path, names its group.",
    )
    group_by_features: bool = key(
        False,
        FLAG,
        "With `data.group_by=auto`, also keep together the pictures whose features, in the "
        "pretrained `model.init_from`, are far more alike than is usual in their class.",
    )
    label_pattern: str | None = key(
        None,
        optional(TEXT),
        "A regular expression whose first group, found in a file's name, is its class.",
    )
    ignore: str | None = key(
        None,
        optional(TEXT),
        "Files, folders or table columns of the source to leave out, with commas between them. "
        "`*` stands for any text.",
    )
    record_shape: tuple[int, int, int] = key(
        (64, 64, 3), several(SIDE, 3), "The height, width and channels of a record file's images."
    )
    val_fraction: float = key(
        0.1, FRACTION, "The share that is cut for validation, unless the data has such a split."
    )
    test_fraction: float = key(
        0.1, FRACTION, "The share that is cut for test, if the data has no splits at all."
    )
    cross_validate_below: int = key(
        0,
        whole(),
        "For a linear probe: a split that would hold fewer images or groups than this is not cut, "
        "and cross-validation takes its place. A fraction that you have changed is always cut.",
    )
    stratify: bool = key(
        True, FLAG, "Give each split the same mix of classes. False cuts without regard to class."
    )
    folds: int | None = key(
        None,
        optional(whole(2, 100)),
        "For cross-validation: divide the training images into this many folds.",
    )
    fold: int = key(0, whole(), "Which of the folds is the validation split, counting from 0.")
    train_limit: int | None = key(
        None, optional(whole(1)), "Train on only this many images, with the same mix of classes."
    )
    label_noise: float = key(
        0.0, PROBABILITY, "The share of the training labels to replace by a random class."
    )
    label_file: str | None = key(
        None,
        optional(TEXT),
        "Other training labels: a table of `id,label`, a `.npy` array, or `FILE.npz:ARRAY`.",
    )
    split_seed: int = key(42, whole(), "The seed of the splits, the subsets and the label noise.")
    normalize: str = key(
        "channel",
        one_of("channel", "pixel", "symmetric", "imagenet"),
        "How pixels are standardised: by the training split's mean and deviation for each "
        "`channel` or each `pixel`; to the `symmetric` range -1 to 1; or by ImageNet's statistics.",
    )
    balance: str = key(
        "none",
        one_of("none", "auto", "logits", "weights", "sampling"),
        "How to give uneven classes an equal say: by adjusting the `logits` in training, by "
        "`weights` in the loss, or by `sampling` them equally often. `auto` is `logits` if one "
        "class has at least three times the images of another.",
    )


@dataclass(frozen=True)
class AugmentConfig(Section):
    flip: bool | Literal["alternating"] = key(
        False,
        either(FLAG, one_of("alternating", "auto")),
        "Flip half of the images horizontally. With `alternating`, each image is flipped in every "
        "other epoch. `auto` is `alternating` unless a flip seems to change the class.",
    )
    crop: int = key(0, whole(0, 1024), "Pad by this many pixels, and then crop at random.")
    crop_padding: str = key("zero", one_of("zero", "reflect"), "What `crop` pads with.")
    zoom: float = key(
        0.0, FRACTION, "Cut away up to this share of each side, and enlarge the rest."
    )
    brightness: float = key(0.0, PROBABILITY, "Change the brightness by up to this share.")
    contrast: float = key(0.0, PROBABILITY, "Change the contrast by up to this share.")
    saturation: float = key(0.0, PROBABILITY, "Change the saturation by up to this share.")
    offset: float = key(
        0.0, number(0, 1000), "Add or subtract up to this much, after the image is standardised."
    )
    gain: float = key(
        0.0, PROBABILITY, "After `offset`, scale the image up or down by up to this share."
    )
    erasing: float = key(
        0.0, PROBABILITY, "The probability of erasing a rectangle of 2 to 33% of the area."
    )
    cutout: int = key(0, whole(0, 1024), "Erase a square of this side from every image.")
    mixup: float = key(
        0.0, number(0, 1000), "Mixup blends pairs of images. This is its alpha; 0 turns it off."
    )
    cutmix: float = key(
        0.0,
        number(0, 1000),
        "CutMix pastes a part of one image into another. This is its alpha. If Mixup is on too, "
        "each batch gets one of the two.",
    )
    randaugment: int = key(0, whole(0, 10), "How many RandAugment operations each image gets.")
    randaugment_magnitude: int = key(9, whole(0, 30), "How strong those operations are.")
    sizes: tuple[float, ...] = key(
        (1.0,),
        several(number(0, 1, above=True)),
        "Progressive resizing. The run is divided into equal parts, one for each value, and each "
        "part trains at that share of the full image size.",
    )


@dataclass(frozen=True)
class ModelConfig(Section):
    name: str | type = key(
        "cnn",
        either(TEXT, Kind("a Flax module's class", lambda value: isinstance(value, type))),
        "The network: `cnn`, `resnet`, `ioc`, `ioc_cnn`, `speednet`, `vit`, `convnext`, "
        "`mobilenet`, or your own as `file.py:Net` or `module:Net`. `auto` is the network that "
        "`init_from` holds.",
    )
    args: Mapping[str, Any] = key(
        {}, TABLE, "The network's arguments. Overriding `model.name` clears the recipe's."
    )
    dropout: float = key(
        0.0, FRACTION, "The dropout rate before the last layer. The network gets it as `dropout`."
    )
    init_from: str | None = key(
        None,
        optional(TEXT),
        "Weights to start from: a run, a bundle, a `.safetensors` file, or a name on the hub.",
    )
    init_head: str = key(
        "random",
        one_of("random", "probe"),
        "How a new head starts on a pretrained backbone. `probe` fits it to the backbone's "
        "features first. A head that `init_from` has for the same classes is always kept.",
    )
    train_blocks: int | None = key(
        None,
        optional(either(whole(0, 1024), AUTO)),
        "Train only this many of the last blocks, and what follows them. None trains everything. "
        "`auto` follows the family of the pretrained weights, unless `freeze` is set.",
    )
    freeze: str | None = key(
        None, optional(TEXT), "A regular expression. Parameters whose paths match it do not learn."
    )


@dataclass(frozen=True)
class ParameterGroup:
    """Parameters with optimiser settings of their own: an entry of `optimizer.groups`."""

    match: str = key(
        "", TEXT, "A regular expression, which is sought in paths such as `stem/conv/kernel`."
    )
    rate_scale: float = key(
        1.0, number(), "The group's learning rate, as a multiple of `optimizer.learning_rate`."
    )
    until: float = key(1.0, PROBABILITY, "The group learns only for this share of the run.")
    name: str = key("adamw", OPTIMIZERS, "The group's optimiser.")
    weight_decay: float = key(0.0, number(), "The group's weight decay.")
    momentum: float = key(0.9, FRACTION, "The group's momentum.")
    nesterov: bool = key(False, FLAG, "Whether the group uses Nesterov's momentum.")


@dataclass(frozen=True)
class OptimizerConfig(Section):
    name: str = key(
        "adamw",
        OPTIMIZERS,
        "The optimiser. `adamw` and `muon` decay the weights directly, while `adam` and `sgd` add "
        "an L2 penalty to the gradient.",
    )
    learning_rate: float = key(
        1e-3,
        either(POSITIVE, AUTO),
        "The highest learning rate of the schedule. `auto` is for fine-tuning with AdamW, and "
        "follows the family of the pretrained weights.",
    )
    weight_decay: float = key(0.0, number(), "The weight decay, or the L2 penalty's coefficient.")
    decay_only_kernels: bool = key(
        False, FLAG, "Spare biases, scales and embeddings from weight decay."
    )
    momentum: float = key(0.9, FRACTION, "The momentum. For Adam, this is its first beta.")
    nesterov: bool = key(False, FLAG, "Use Nesterov's momentum.")
    schedule: str = key(
        "constant",
        one_of("constant", "cosine", "warmup_cosine", "linear"),
        "How the learning rate falls. `warmup_cosine` and `linear` start with a warm-up, in which "
        "it rises.",
    )
    warmup_epochs: float = key(
        1.0, number(), "The length of the warm-up. It is cut to half of the run at most."
    )
    warmup_start: float = key(
        0.0, PROBABILITY, "The rate at the warm-up's start, as a share of `learning_rate`."
    )
    final_rate: float = key(
        0.0, PROBABILITY, "The rate at the schedule's end, as a share of `learning_rate`."
    )
    schedule_epochs: int | None = key(
        None, optional(EPOCHS), "The schedule's length, if the run is to stop before it ends."
    )
    step_per_epoch: bool = key(False, FLAG, "Change the rate once an epoch, and not every step.")
    clip_norm: float | None = key(
        None, optional(POSITIVE), "Clip the gradient to this global norm."
    )
    projection: str = key(
        "exp",
        one_of("exp", "clip"),
        "In a convex network, some weights must not be negative. After each step, `exp` replaces "
        "a negative w by exp(w - 5), and `clip` replaces it by 0.",
    )
    rescale_kernels: bool = key(
        False,
        FLAG,
        "With Muon, keep each kernel's norm at the square root of its number of outputs. Each "
        "kernel must be followed by BatchNorm.",
    )
    groups: Mapping[str, Mapping[str, Any]] = key(
        {}, TABLE, "Groups of parameters with settings of their own, by name. See below."
    )
    tuned_batch_size: int | None = key(
        None,
        optional(whole(1)),
        "The batch size at which the learning rates were tuned. At another, they are scaled.",
    )
    tuned_steps: int | None = key(
        None,
        optional(whole(1)),
        "The number of steps at which they were tuned. For another, they are scaled too.",
    )


@dataclass(frozen=True)
class TrainConfig(Section):
    method: str = key(
        "gradient_descent",
        one_of("gradient_descent", "linear_probe"),
        "How the network learns. `linear_probe` fits only the head, to the cached features of "
        "`model.init_from`. It has no epochs, optimiser or augmentation.",
    )
    head_penalty: float | Literal["auto"] = key(
        "auto",
        either(POSITIVE, AUTO),
        "The L2 penalty on a linear probe's head. `auto` takes the one with the least loss on "
        "validation, or in cross-validation.",
    )
    epochs: int = key(
        10, either(EPOCHS, AUTO), "How often to pass over the data. `auto` follows its size."
    )
    auto_images: int = key(
        40_000,
        whole(1),
        "With `epochs=auto`, how many examples a run on 1,000 images sees in all. It grows with "
        "the square root of the data's size.",
    )
    batch_size: int = key(
        128,
        either(whole(1), AUTO),
        "The images in one step, over all devices. `auto` follows the data's size.",
    )
    accumulate: int = key(
        1,
        whole(1, 1024),
        "Gradient accumulation: to save memory, divide each batch into this many microbatches.",
    )
    precision: str = key(
        "auto",
        one_of("auto", "float32", "bfloat16"),
        "The number format of the matrix products in training. `auto` takes whichever is faster "
        "for each layer on this hardware.",
    )
    loss: str = key("cross_entropy", one_of(*LOSSES), "The loss that training minimises.")
    label_smoothing: float = key(
        0.0, FRACTION, "The share of each target that is spread over all the classes."
    )
    monitor: str = key(
        "accuracy", one_of("accuracy", "loss"), "The validation figure that picks the best epoch."
    )
    patience: int | None = key(
        None, optional(whole(1)), "Early stopping: stop after this many epochs without a new best."
    )
    average_last: float = key(
        0.0, PROBABILITY, "Average the weights over this last share of the run."
    )
    checkpoint_seconds: float = key(
        60.0, number(), "Save a checkpoint about this often. Changing it does not start a new run."
    )

    @property
    def is_probe(self) -> bool:
        return self.method == "linear_probe"


@dataclass(frozen=True)
class EvalConfig(Section):
    tta: str = key(
        False,
        either(FLAG, one_of("flip", "six", "auto")),
        "Test-time augmentation. `flip` (or true) averages the logits of each image and its mirror "
        "image, and `six` adds two shifts of both. `auto` is `flip` if training flips.",
    )
    test: bool = key(
        True, FLAG, "Score the test split. False leaves that to a later `evaluate --split=test`."
    )


@dataclass(frozen=True)
class GradeConfig(Section):
    min_accuracy: float | None = key(
        None, optional(PROBABILITY), "To pass, the test accuracy must be at least this."
    )
    min_depth: int | None = key(
        None, optional(whole()), "To pass, the longest path must have this many convolutions."
    )
    max_parameters: int | None = key(
        None,
        optional(whole(1)),
        "To pass, the network may have this many parameters, frozen or not.",
    )
    min_residual_share: float | None = key(
        None,
        optional(PROBABILITY),
        "To pass, this share of the convolutions must lie inside residual connections.",
    )
    score_range: tuple[float, float] | None = key(
        None,
        optional(several(PROBABILITY, 2)),
        "The validation accuracies that earn 0 and 100 points. The score is linear between them.",
    )
    score_min_depth: int = key(0, whole(), "A network with fewer convolutions gets no points.")
    bonus_above: tuple[float, ...] | None = key(
        None,
        optional(several(PROBABILITY)),
        "The run earns a bonus for each of these that its test accuracy exceeds.",
    )
    bonus_points: float = key(10, number(), "What each bonus is worth.")


@dataclass(frozen=True, kw_only=True)
class Config:
    """All of a run's settings."""

    name: str = key(
        "custom", FOLDER_NAME, "The start of the run folder's name. By default it is the file's."
    )
    seed: int = key(0, whole(), "The seed of the initial weights, the order and the augmentation.")
    data: DataConfig
    augment: AugmentConfig
    model: ModelConfig
    optimizer: OptimizerConfig
    train: TrainConfig
    eval: EvalConfig
    grade: GradeConfig

    @classmethod
    def of(cls, config: ConfigDict) -> Self:
        """A frozen copy of a checked `ConfigDict`."""
        sections = {name: section.of(config[name]) for name, section in _sections().items()}
        return cls(name=config.name, seed=config.seed, **sections)


def _sections() -> dict[str, Any]:
    return {field.name: field.type for field in dataclasses.fields(Config) if not field.metadata}


def _keys(section: Any, prefix: str = "") -> dict[str, Key]:
    return {prefix + f.name: f.metadata["key"] for f in dataclasses.fields(section) if f.metadata}


GROUP_KEYS = _keys(ParameterGroup)
KEYS = _keys(Config)  # by dotted path
for _name, _section in _sections().items():
    KEYS |= _keys(_section, f"{_name}.")
