"""Flax modules, one family a file, and the layers that they are made of."""

from cifar_jax.models.cnn import CNN, SpeedNet
from cifar_jax.models.convex import IOC, IOCConv
from cifar_jax.models.layers import BatchNorm, Conv, Dense, Dropout, PatchWhitening, conv_norm
from cifar_jax.models.resnet import ResNet
from cifar_jax.ops import max_pool

__all__ = [
    "CNN",
    "IOC",
    "BatchNorm",
    "Conv",
    "Dense",
    "Dropout",
    "IOCConv",
    "PatchWhitening",
    "ResNet",
    "SpeedNet",
    "conv_norm",
    "max_pool",
]
