"""timm's convolutional MobileNetV4s, as arguments and weights for our own `MobileNetV4`."""

from cifar_jax.models.mobilenet import LAYOUTS, Fused, Inverted, MobileNetV4
from cifar_jax.models.pretrained.checkpoint import Checkpoint
from cifar_jax.models.pretrained.family import Arguments, Family, Tensors, Tuning

SIZES = {stages[-1][-1].width: size for size, (_, stages) in LAYOUTS.items()}  # by the last width


def recognises(tensors: Tensors) -> bool:
    """Return whether the tensors have an inverted bottleneck and a normalised hidden layer."""
    return {"blocks.2.0.pw_exp.conv.weight", "norm_head.weight"} <= tensors.keys()


def convert(tensors: Tensors) -> tuple[Arguments, Tensors]:
    """Return the arguments of `MobileNetV4` that the tensors imply, and its weights."""
    checkpoint = Checkpoint(tensors, old_head="classifier")
    size = SIZES[tensors["blocks.4.0.conv.weight"].shape[1]]
    units = {"stem": ("conv_stem", "bn1"), "widen": ("blocks.4.0.conv", "blocks.4.0.bn1")}
    for stage, layouts in enumerate(LAYOUTS[size][1]):
        for block, layout in enumerate(layouts):
            for unit, names in _units(layout, f"blocks.{stage}", block).items():
                units[f"stage{stage + 1}_block{block + 1}/{unit}"] = names
    for ours, (conv, norm) in units.items():
        checkpoint.conv(conv, f"{ours}/conv")
        checkpoint.batch_norm(norm, f"{ours}/norm")
    checkpoint.dense("conv_head", "hidden")
    checkpoint.batch_norm("norm_head", "norm")
    return {"size": size}, checkpoint.finish()


def _units(layout: Fused | Inverted, stage: str, block: int) -> dict[str, tuple[str, str]]:
    """Return timm's names of the convolution and the BatchNorm, for each of a block's units."""
    at = f"{stage}.{block}"
    if isinstance(layout, Inverted):
        names = {"expand": "pw_exp", "project": "pw_proj"}
        names |= {"first": "dw_start"} if layout.first else {}
        names |= {"middle": "dw_mid"} if layout.middle else {}
        return {ours: (f"{at}.{name}.conv", f"{at}.{name}.bn") for ours, name in names.items()}
    if layout.last_relu:  # timm counts these two units as two blocks.
        after = f"{stage}.{block + 1}"
        return {"expand": (f"{at}.conv", f"{at}.bn1"), "project": (f"{after}.conv", f"{after}.bn1")}
    return {"expand": (f"{at}.conv_exp", f"{at}.bn1"), "project": (f"{at}.conv_pwl", f"{at}.bn2")}


FAMILY = Family(
    name="mobilenet",
    network=MobileNetV4,
    title="MobileNetV4",
    architectures=tuple(f"mobilenetv4_conv_{size}" for size in LAYOUTS),
    global_pool="avg",
    recognises=recognises,
    convert=convert,
    tuning=Tuning(learning_rate=1e-3),
)
