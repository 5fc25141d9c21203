"""These run on whatever JAX finds. `make test-gpu` runs them, and a few more, on a GPU."""

import json

import numpy as np
import pytest
from PIL import Image

import cifar_jax


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["cnn_tuned", "deep", "fast94"])
def test_a_model_trained_here_predicts_the_same_on_a_cpu(
    recipe, configured, blobs, command, tmp_path
):
    images, labels = blobs(288, side=16)
    np.savez(
        tmp_path / "a.npz",
        x_train=images[:256],
        y_train=labels[:256],
        x_test=images[256:],
        y_test=labels[256:],
    )
    config = configured(
        recipe,
        data__source=tmp_path / "a.npz",
        augment__crop=0,
        augment__sizes=(1.0,),
        train__epochs=6,
        train__batch_size=32,
    )
    run = cifar_jax.train(config, tmp_path / "run")
    assert run.metrics["test"]["accuracy"] > 0.8

    paths = [tmp_path / f"{number}.png" for number in range(7)]
    for path, image in zip(paths, blobs(7, seed=1, side=16, classes=7)[0], strict=True):
        Image.fromarray(image).save(path)
    done = command("predict", run.workdir, *paths, "--format=json", JAX_PLATFORMS="cpu")
    there, here = json.loads(done.stdout), cifar_jax.load(run).predict(paths)
    assert [row["prediction"] for row in there] == [each.label for each in here]
    assert [row["confidence"] for row in there] == pytest.approx(
        [p.confidence for p in here], abs=1e-4
    )
