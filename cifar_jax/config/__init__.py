"""Configs: the keys, the recipes, overrides and checks. Nothing here imports JAX."""

from ml_collections import ConfigDict

from cifar_jax.config.checks import checked, flatten
from cifar_jax.config.overrides import apply_overrides
from cifar_jax.config.schema import AugmentConfig, Config, DataConfig, ModelConfig, ParameterGroup
from cifar_jax.config.sources import default_config, get_config, recipe_names

__all__ = [
    "AugmentConfig",
    "Config",
    "ConfigDict",
    "DataConfig",
    "ModelConfig",
    "ParameterGroup",
    "apply_overrides",
    "checked",
    "default_config",
    "flatten",
    "get_config",
    "recipe_names",
]
