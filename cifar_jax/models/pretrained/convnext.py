"""timm's ConvNeXts, as arguments and weights for our own `ConvNeXt`."""

from cifar_jax.models.convnext import ConvNeXt
from cifar_jax.models.pretrained.checkpoint import Checkpoint
from cifar_jax.models.pretrained.family import Arguments, Family, Tensors, Tuning

# The others, such as `xxlarge` and `tiny_hnf`, differ in their stem, their norms or their head.
SIZES = ("atto", "femto", "pico", "nano", "tiny", "small", "base", "large", "xlarge")


def recognises(tensors: Tensors) -> bool:
    """Return whether the tensors have a ConvNeXt's first block."""
    return "stages.0.blocks.0.conv_dw.weight" in tensors


def convert(tensors: Tensors) -> tuple[Arguments, Tensors]:
    """Return the arguments of `ConvNeXt` that the tensors imply, and its weights by our paths."""
    checkpoint = Checkpoint(tensors, old_head="head.fc")
    checkpoint.conv("stem.0", "stem/conv")
    checkpoint.layer_norm("stem.1", "stem/norm")
    widths, blocks = [], []
    for index in range(checkpoint.count("stages")):
        stage, our_stage = f"stages.{index}", f"stage{index + 1}"
        widths.append(len(tensors[f"{stage}.blocks.0.gamma"]))
        blocks.append(checkpoint.count(f"{stage}.blocks"))
        if index:
            checkpoint.layer_norm(f"{stage}.downsample.0", f"{our_stage}_entry/norm")
            checkpoint.conv(f"{stage}.downsample.1", f"{our_stage}_entry/conv")
        for block in range(blocks[-1]):
            theirs, ours = f"{stage}.blocks.{block}", f"{our_stage}_block{block + 1}"
            checkpoint.conv(f"{theirs}.conv_dw", f"{ours}/depthwise")
            checkpoint.layer_norm(f"{theirs}.norm", f"{ours}/norm")
            checkpoint.mlp(f"{theirs}.mlp", f"{ours}/mlp")
            checkpoint.put(f"{ours}/scale/scale", checkpoint.take(f"{theirs}.gamma"))
    checkpoint.layer_norm("head.norm", "norm")
    args = {"widths": widths, "blocks": blocks, "patch": tensors["stem.0.weight"].shape[-1]}
    return args, checkpoint.finish()


FAMILY = Family(
    name="convnext",
    network=ConvNeXt,
    title="ConvNeXt",
    architectures=tuple(f"convnext_{size}" for size in SIZES),
    global_pool="avg",
    recognises=recognises,
    convert=convert,
    tuning=Tuning(train_blocks=3, learning_rate=2e-4),
)
