"""The reference recipes in PyTorch, written from their published descriptions."""

import math

import torch
from torch import nn


def conv_bn(inputs, outputs, size=3, stride=1):
    return [
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
    ]


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.body = nn.Sequential(
            *conv_bn(inputs, outputs, 3, stride), nn.ReLU(), *conv_bn(outputs, outputs)
        )
        self.skip = nn.Sequential(
            *(conv_bn(inputs, outputs, 1, stride) if inputs != outputs else [])
        )

    def forward(self, x):
        return torch.relu(self.body(x) + self.skip(x))


class ChannelsLastFlatten(nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 3, 1).flatten(1)


def cnn(batch_norm):
    layers = []
    for inputs, outputs in [(3, 32), (32, 64), (64, 128)]:
        norm = [nn.BatchNorm2d(outputs)] if batch_norm else []
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), *norm, nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, ChannelsLastFlatten(), nn.Linear(2048, 10))


def resnet():
    layers = [*conv_bn(3, 64), nn.ReLU()]
    for inputs, outputs, stride in [(64, 64, 1), (64, 128, 2), (128, 256, 2)]:
        layers += [Block(inputs, outputs, stride), Block(outputs, outputs)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10))


def residual_cnn():
    layers = []
    for inputs, outputs in [(3, 64), (64, 128), (128, 256), (256, 512)]:
        pool = nn.MaxPool2d(2) if outputs < 512 else nn.AdaptiveAvgPool2d(1)
        layers += [*conv_bn(inputs, outputs), nn.ReLU(), Block(outputs, outputs), pool]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 10))


def dense():
    return nn.Sequential(ChannelsLastFlatten(), nn.Linear(3072, 64), nn.ELU(), nn.Linear(64, 10))


def kernel_decay(net, decay):
    kernels = [p for p in net.parameters() if p.ndim > 1]
    others = [p for p in net.parameters() if p.ndim == 1]
    return torch.optim.AdamW(
        [{"params": kernels, "weight_decay": decay}, {"params": others, "weight_decay": 0}]
    )


def warmup_cosine(start, peak, warmup, steps):
    def rate(step):
        if step < warmup:
            return start + (peak - start) * step / warmup
        return peak * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2

    return rate


def adamw(net):
    return torch.optim.AdamW(net.parameters(), weight_decay=1e-4)


def sgd(net):
    return torch.optim.SGD(net.parameters())


STEPS_PER_EPOCH = 2

# The network, its optimiser, and the rate at each step.
RECIPES = {
    "cnn": (lambda: cnn(False), adamw, lambda step: 3e-3),
    "cnn_tuned": (lambda: cnn(True), adamw, warmup_cosine(1e-4, 3e-3, 2, 60)),
    "resnet": (resnet, lambda net: kernel_decay(net, 0.05), warmup_cosine(0, 2e-3, 3, 60)),
    "resnet_early_stop": (resnet, lambda net: kernel_decay(net, 1e-4), lambda step: 1e-3),
    "residual_cnn": (
        residual_cnn,
        lambda net: torch.optim.Adam(net.parameters(), weight_decay=5e-4),
        lambda step: warmup_cosine(0, 1e-3, 0, 50)(step // STEPS_PER_EPOCH),
    ),
    "ioc": (dense, sgd, lambda step: 0.05),
    "mlp": (dense, sgd, lambda step: 0.05),
}
