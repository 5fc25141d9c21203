"""The recipes' networks in PyTorch."""

import math

import torch
from torch import nn

Shape = tuple[int, ...]


def conv_bn(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


class Block(nn.Module):
    """Two convolutions and a shortcut, projected where the shape changes."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *conv_bn(inputs, outputs, stride=stride), nn.ReLU(True), *conv_bn(outputs, outputs)
        )
        same = inputs == outputs and stride == 1
        self.skip = nn.Identity() if same else nn.Sequential(*conv_bn(inputs, outputs, 1, stride))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.skip(x))


def cnn_tuned(shape: Shape, classes: int) -> list[nn.Module]:
    """114,186 parameters at 32 pixels."""
    layers: list[nn.Module] = []
    for inputs, outputs in [(shape[0], 32), (32, 64), (64, 128)]:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1)
        layers += [conv, nn.BatchNorm2d(outputs), nn.ReLU(True), nn.MaxPool2d(2)]
    return [*layers, nn.Flatten(), nn.Linear(128 * (shape[1] // 8) * (shape[2] // 8), classes)]


def resnet(shape: Shape, classes: int) -> list[nn.Module]:
    """2,777,674 parameters."""
    layers = [*conv_bn(shape[0], 64), nn.ReLU(True)]
    for inputs, outputs, stride in [(64, 64, 1), (64, 128, 2), (128, 256, 2)]:
        layers += [Block(inputs, outputs, stride), Block(outputs, outputs)]
    return [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, classes)]


def residual_cnn(shape: Shape, classes: int) -> list[nn.Module]:
    """7,827,786 parameters."""
    layers: list[nn.Module] = []
    for inputs, outputs in [(shape[0], 64), (64, 128), (128, 256), (256, 512)]:
        layers += [*conv_bn(inputs, outputs), nn.ReLU(True), Block(outputs, outputs)]
        layers += [nn.MaxPool2d(2) if outputs < 512 else nn.AdaptiveAvgPool2d(1)]
    return [*layers, nn.Flatten(), nn.Dropout(0.3), nn.Linear(512, classes)]


def ioc(shape: Shape, classes: int) -> list[nn.Module]:
    """197,322 parameters at 32 pixels. The projection is left out, which favours PyTorch."""
    return [nn.Flatten(), nn.Linear(math.prod(shape), 64), nn.ELU(), nn.Linear(64, classes)]


def fast94(shape: Shape, classes: int) -> list[nn.Module]:
    """The layer shapes of the 94% speed record."""
    whiten = nn.Conv2d(shape[0], 24, 2).requires_grad_(False)
    layers: list[nn.Module] = [whiten, nn.GELU()]
    for inputs, outputs in [(24, 64), (64, 256), (256, 256)]:
        conv, norm = conv_bn(inputs, outputs)
        layers += [conv, nn.MaxPool2d(2), norm, nn.SiLU(), *conv_bn(outputs, outputs), nn.SiLU()]
    return [*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(256, classes, bias=False)]


MODELS = {build.__name__: build for build in (cnn_tuned, resnet, residual_cnn, ioc, fast94)}
