"""What is measured, and on what made-up data. Speed does not depend on the pixels."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import cifar_jax

EPOCHS = 4  # the first is a warm-up


@dataclass(frozen=True)
class Case:
    recipe: str
    steps: int  # an epoch: a second or two on a small CPU
    batch: int = 128
    shape: tuple[int, int, int] = (32, 32, 3)
    classes: int = 10

    @property
    def name(self) -> str:
        height, width, channels = self.shape
        size = f"{height} x {width}" + " grey" * (channels == 1)
        return f"{self.recipe}, {size}, batch {self.batch}" + f", {self.classes} classes" * (
            self.classes != 10
        )

    @property
    def peer_arguments(self) -> list[object]:
        return [self.recipe, ",".join(map(str, self.shape)), self.classes, self.batch]

    def write_config(self, folder: Path, scale: int) -> Path:
        """The recipe with all its augmentation, at one image size, and with nothing to score."""
        folder.mkdir()
        pixels, labels = noise(self.steps * self.batch * scale, self.shape, self.classes)
        x_test, y_test = noise(1, self.shape, self.classes)  # so that none is cut from training
        np.savez(folder / "data.npz", x_train=pixels, y_train=labels, x_test=x_test, y_test=y_test)
        config = cifar_jax.get_config(self.recipe)
        config.data.update(
            source=str(folder / "data.npz"), image_size=self.shape[:2], val_fraction=0.0
        )
        config.train.update(epochs=EPOCHS, batch_size=self.batch)
        config.eval.update(test=False, tta=False)
        config.augment.sizes = (1.0,)
        config.optimizer.learning_rate /= 10  # random labels must not make it diverge
        (folder / "config.json").write_text(json.dumps(config.to_dict()))
        return folder / "config.json"


def noise(count: int, shape: tuple[int, ...], classes: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(count)
    return rng.integers(0, 256, (count, *shape), dtype=np.uint8), np.arange(count) % classes


CASES = [
    Case("residual_cnn", 6),
    Case("resnet", 6),
    Case("fast94", 2, batch=768),
    Case("cnn_tuned", 60),
    Case("ioc", 780, batch=64),
    Case("cnn_tuned", 60, shape=(28, 28, 1)),
    Case("cnn_tuned", 3, shape=(96, 128, 3)),
    Case("cnn_tuned", 12, batch=512),
    Case("resnet", 4, batch=32, shape=(64, 64, 3), classes=100),
    Case("fast94", 2, batch=16, shape=(224, 224, 3)),
]
