"""timm's plain ViTs and DINOv2, as arguments and weights for our own `VisionTransformer`."""

import math

import numpy as np

from cifar_jax.models.pretrained.checkpoint import Checkpoint
from cifar_jax.models.pretrained.family import Arguments, Family, Tensors, Tuning
from cifar_jax.models.vit import VisionTransformer

# The tensors do not show the number of heads. In all of these architectures, each is this wide.
HEAD_WIDTH = 64
PLAIN = {
    "tiny": ("16_224", "16_384"),
    "small": ("8_224", "16_224", "16_384", "32_224", "32_384"),
    "base": ("8_224", "16_224", "16_384", "32_224", "32_384"),
    "large": ("14_224", "16_224", "16_384", "32_224", "32_384"),
}
ARCHITECTURES = (
    *(
        f"vit_{size}_patch14_{registers}dinov2"
        for size in ("small", "base", "large")
        for registers in ("", "reg4_")
    ),
    *(f"vit_{size}_patch{ending}" for size, endings in PLAIN.items() for ending in endings),
)


def recognises(tensors: Tensors) -> bool:
    """Return whether the tensors have a class token, positions and attention."""
    return {"cls_token", "pos_embed", "blocks.0.attn.qkv.weight"} <= tensors.keys()


def convert(tensors: Tensors) -> tuple[Arguments, Tensors]:
    """Return the arguments of `VisionTransformer` that the tensors imply, and its weights."""
    checkpoint = Checkpoint(tensors, old_head="head")
    width, _, patch, _ = tensors["patch_embed.proj.weight"].shape
    checkpoint.conv("patch_embed.proj", "embedding/patches")

    tokens, positions = checkpoint.take("cls_token")[0], checkpoint.take("pos_embed")[0]
    if "reg_token" in checkpoint:
        tokens = np.concatenate([tokens, checkpoint.take("reg_token")[0]])
    else:  # The class token has a position too. Both are constants, so we store their sum.
        tokens, positions = np.add(tokens, positions[:1], dtype=np.float32), positions[1:]
    grid = math.isqrt(len(positions))
    checkpoint.put("embedding/token_embedding", tokens)
    checkpoint.put("embedding/position_embedding", positions.reshape(grid, grid, width))

    depth, layer_scale = checkpoint.count("blocks"), "blocks.0.ls1.gamma" in checkpoint
    for index in range(depth):
        theirs, ours = f"blocks.{index}", f"block{index + 1}"
        checkpoint.dense(f"{theirs}.attn.qkv", f"{ours}/attention/qkv")
        checkpoint.dense(f"{theirs}.attn.proj", f"{ours}/attention/project")
        checkpoint.mlp(f"{theirs}.mlp", f"{ours}/mlp")
        for half in (1, 2):
            checkpoint.layer_norm(f"{theirs}.norm{half}", f"{ours}/norm{half}")
            if layer_scale:
                scale = checkpoint.take(f"{theirs}.ls{half}.gamma")
                checkpoint.put(f"{ours}/scale{half}/scale", scale)
    checkpoint.layer_norm("norm", "norm")
    args = {
        "width": width,
        "depth": depth,
        "heads": width // HEAD_WIDTH,
        "patch": patch,
        "grid": grid,
        "learnt_tokens": len(tokens),
        "layer_scale": layer_scale,
    }
    return args, checkpoint.finish()


FAMILY = Family(
    name="vit",
    network=VisionTransformer,
    title="Vision Transformer",
    architectures=ARCHITECTURES,
    global_pool="token",
    recognises=recognises,
    convert=convert,
    tuning=Tuning(train_blocks=2, learning_rate=2e-4),
)
