"""`ioc` without its constraint, from the same first-layer weights."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("ioc")
    config.model.args = {"convex": False}
    return config
