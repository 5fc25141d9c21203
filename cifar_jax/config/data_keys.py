"""The `data` group of the config."""

from cifar_jax.config.key import (
    FRACTION,
    PROBABILITY,
    TEXT,
    Key,
    either,
    one_of,
    optional,
    several,
    whole,
)

DATA_KEYS = {
    "source": Key("cifar10", TEXT, "`cifar10`, `cifar100`, `digits`, `tfds:NAME`, or a path."),
    "image_size": Key(
        None,
        optional(either(whole(1, 1024), several(whole(1, 1024), 2))),
        "A side, or height and width. None keeps small images as they are and fits photos.",
    ),
    "val_fraction": Key(0.1, FRACTION, "The share cut for validation, unless the data brings one."),
    "train_limit": Key(None, optional(whole(1)), "Train on a stratified subset of this size."),
    "label_noise": Key(0.0, PROBABILITY, "The share of training labels redrawn over all classes."),
    "split_seed": Key(42, whole(), "Decides splits, subsets and label noise."),
    "normalize": Key(
        "channel",
        one_of("channel", "pixel", "symmetric", "imagenet"),
        "Standardise each channel or each pixel over the training split, scale to [-1, 1], "
        "or use ImageNet's channel statistics.",
    ),
    "balance": Key(
        "none",
        one_of("none", "weights", "sampling"),
        "Give uneven classes an equal say, by weighting the loss or by drawing them equally often.",
    ),
}
