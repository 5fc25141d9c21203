"""The `data` group of the config."""

from cifar_jax.config.key import (
    FLAG,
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

READING_KEYS = ("file_column", "label_column", "label_pattern", "ignore")  # how to read a source

DATA_KEYS = {
    "source": Key("cifar10", TEXT, "`cifar10`, `cifar100`, `digits`, `tfds:NAME`, or a path."),
    "image_size": Key(
        None,
        optional(either(whole(1, 1024), several(whole(1, 1024), 2))),
        "A side, or height and width. None keeps small images as they are and fits photos.",
    ),
    "max_image_size": Key(
        (64, 128),
        either(whole(8, 1024), several(whole(8, 1024), 2)),
        "The largest side chosen for photos; or two, for a CPU and for an accelerator.",
    ),
    "min_image_size": Key(
        1, whole(1, 1024), "Without `image_size`, enlarge pictures to this side."
    ),
    "resize": Key(
        "stretch",
        one_of("stretch", "crop", "pad"),
        "Fit a picture of another shape by stretching it, cropping its middle, or adding black.",
    ),
    "channels": Key(
        None, optional(one_of(1, 3)), "1 is grey and 3 is colour. None follows the pictures."
    ),
    "file_column": Key(None, optional(TEXT), "The label table's column of file names."),
    "label_column": Key(
        None, optional(TEXT), "Its column of labels; or `folders`, for the class folders' names."
    ),
    "group_column": Key(None, optional(TEXT), "Its column of groups that no split may cut."),
    "group_by": Key(
        "auto",
        TEXT,
        "Which pictures must stay in one split. `auto` uses all the evidence; `folder` uses the "
        "subfolders and copies; `copies` uses copies alone; `none` uses only equal pixels. Or give "
        "a regular expression whose first group, found in a picture's path, names its group.",
    ),
    "label_pattern": Key(
        None,
        optional(TEXT),
        "A regular expression whose first group, found in a file's name, is its class.",
    ),
    "ignore": Key(
        None,
        optional(TEXT),
        "Files, folders or table columns of the source to leave out, with commas between; "
        "`*` stands for any text.",
    ),
    "record_shape": Key(
        (64, 64, 3), several(whole(1, 1024), 3), "A record's height, width and channels."
    ),
    "val_fraction": Key(0.1, FRACTION, "The share cut for validation, unless the data brings one."),
    "test_fraction": Key(0.1, FRACTION, "The share cut for test, if the data brings no splits."),
    "stratify": Key(
        True, FLAG, "Give each split the same mix of classes. False cuts without regard to class."
    ),
    "folds": Key(
        None, optional(whole(2, 100)), "Deal the training images into folds; one is validation."
    ),
    "fold": Key(0, whole(), "Which one, from 0."),
    "train_limit": Key(None, optional(whole(1)), "Train on a stratified subset of this size."),
    "label_noise": Key(0.0, PROBABILITY, "The share of training labels redrawn over all classes."),
    "label_file": Key(
        None,
        optional(TEXT),
        "Other training labels: a table of `id,label`, a `.npy` array, or `FILE.npz:ARRAY`.",
    ),
    "split_seed": Key(42, whole(), "Decides splits, subsets and label noise."),
    "normalize": Key(
        "channel",
        one_of("channel", "pixel", "symmetric", "imagenet"),
        "Standardise each channel or each pixel over the training split, scale to [-1, 1], "
        "or use ImageNet's channel statistics.",
    ),
    "balance": Key(
        "none",
        one_of("none", "auto", "logits", "weights", "sampling"),
        "Give uneven classes an equal say: by adjusting the logits in training, by weighting the "
        "loss, or by drawing them equally often. `auto` is `logits` if one class has at least "
        "three times the images of another.",
    ),
}
