"""An ordinary multilayer perceptron: `ioc` without its convexity constraint.

It starts from the same first-layer weights, so comparing the two shows what the constraint costs.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.get_config("ioc")
    config.model.args = {"convex": False}
    return config
