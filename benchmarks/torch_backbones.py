"""The pretrained families in plain PyTorch, computed as timm does and straight from its tensors."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional


class Backbone(nn.Module):
    """A file's tensors as parameters, so that the compiler may treat them as constants."""

    def __init__(self, path: Path, side: int) -> None:
        super().__init__()
        self.tensors = nn.ParameterDict()
        for name, tensor in load_file(path).items():
            self.put(name, tensor.float())
        self.names = {name.replace("/", ".") for name in self.tensors}

    def put(self, name: str, tensor: Tensor) -> None:
        self.tensors[name.replace(".", "/")] = nn.Parameter(tensor, requires_grad=False)

    def get(self, name: str) -> Tensor:
        return self.tensors[name.replace(".", "/")]

    def numbered(self, prefix: str) -> Iterator[str]:
        for number in itertools.count():
            if not any(name.startswith(f"{prefix}.{number}.") for name in self.names):
                return
            yield f"{prefix}.{number}"

    def pair(self, layer: str) -> tuple[Tensor, Tensor]:
        return self.get(f"{layer}.weight"), self.get(f"{layer}.bias")

    def layer_norm(self, x: Tensor, layer: str) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *self.pair(layer), 1e-6)

    def mlp(self, x: Tensor, block: str) -> Tensor:
        x = functional.gelu(functional.linear(x, *self.pair(f"{block}.mlp.fc1")))
        return functional.linear(x, *self.pair(f"{block}.mlp.fc2"))


class DINOv2(Backbone):
    def __init__(self, path: Path, side: int) -> None:
        super().__init__(path, side)
        self.blocks = list(self.numbered("blocks"))
        self.patch = self.get("patch_embed.proj.weight").shape[-1]
        first, grid = self.get("pos_embed")[:, :1], self.get("pos_embed")[:, 1:]
        grid = grid.mT.unflatten(2, (math.isqrt(grid.shape[1]), -1))
        grid = functional.interpolate(grid, side // self.patch, mode="bicubic", antialias=True)
        self.put("pos_embed", torch.cat([first, grid.flatten(2).mT], 1))

    def forward(self, x: Tensor) -> Tensor:
        x = torch.conv2d(x, *self.pair("patch_embed.proj"), self.patch).flatten(2).mT
        x = torch.cat([self.get("cls_token").expand(len(x), -1, -1), x], 1) + self.get("pos_embed")
        for block in self.blocks:
            y = self.layer_norm(x, f"{block}.norm1")
            y = functional.linear(y, *self.pair(f"{block}.attn.qkv"))
            queries, keys, values = y.reshape(*x.shape[:2], 3, -1, 64).permute(2, 0, 3, 1, 4)
            y = functional.scaled_dot_product_attention(queries, keys, values)
            y = functional.linear(y.transpose(1, 2).flatten(2), *self.pair(f"{block}.attn.proj"))
            x = x + y * self.get(f"{block}.ls1.gamma")
            y = self.mlp(self.layer_norm(x, f"{block}.norm2"), block)
            x = x + y * self.get(f"{block}.ls2.gamma")
        return self.layer_norm(x, "norm")[:, 0]


class ConvNeXt(Backbone):
    def __init__(self, path: Path, side: int) -> None:
        super().__init__(path, side)
        self.stages = {s: list(self.numbered(f"{s}.blocks")) for s in self.numbered("stages")}

    def channel_norm(self, x: Tensor, layer: str) -> Tensor:
        return self.layer_norm(x.permute(0, 2, 3, 1), layer).permute(0, 3, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        x = self.channel_norm(torch.conv2d(x, *self.pair("stem.0"), 4), "stem.1")
        for stage, blocks in self.stages.items():
            if stage != "stages.0":
                x = self.channel_norm(x, f"{stage}.downsample.0")
                x = torch.conv2d(x, *self.pair(f"{stage}.downsample.1"), 2)
            for block in blocks:
                y = torch.conv2d(x, *self.pair(f"{block}.conv_dw"), padding=3, groups=x.shape[1])
                y = self.mlp(self.layer_norm(y.permute(0, 2, 3, 1), f"{block}.norm"), block)
                x = x + (y * self.get(f"{block}.gamma")).permute(0, 3, 1, 2)
        return self.layer_norm(x.mean((2, 3)), "head.norm")


class MobileNetV4Small(Backbone):
    def __init__(self, path: Path, side: int) -> None:
        super().__init__(path, side)
        self.blocks = [block for stage in self.numbered("blocks") for block in self.numbered(stage)]

    def unit(self, x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        kernel = self.get(f"{conv}.weight")
        groups = x.shape[1] // kernel.shape[1]
        x = torch.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2, groups=groups)
        statistics = self.get(f"{norm}.running_mean"), self.get(f"{norm}.running_var")
        return functional.batch_norm(x, *statistics, *self.pair(norm))

    def forward(self, x: Tensor) -> Tensor:
        x = self.unit(x, "conv_stem", "bn1", 2).relu_()
        for block in self.blocks:
            stride = 2 if block.endswith(".0") and block != "blocks.4.0" else 1
            if f"{block}.conv.weight" in self.names:
                x = self.unit(x, f"{block}.conv", f"{block}.bn1", stride).relu_()
                continue
            y = x
            for part in ("dw_start", "pw_exp", "dw_mid", "pw_proj"):
                if f"{block}.{part}.conv.weight" in self.names:
                    step = stride if part == "dw_mid" else 1
                    y = self.unit(y, f"{block}.{part}.conv", f"{block}.{part}.bn", step)
                    y = y.relu_() if part in ("pw_exp", "dw_mid") else y
            x = x + y if stride == 1 else y
        x = self.unit(x.mean((2, 3), keepdim=True), "conv_head", "norm_head")
        return x.relu_().flatten(1)


NETWORKS = {"vit": DINOv2, "convnext": ConvNeXt, "mobilenet": MobileNetV4Small}
