"""Training the last blocks of a backbone, from a fitted head."""

import json
import re
import zipfile

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from saved_models import saved_model

import cifar_jax
from cifar_jax.errors import InputError
from cifar_jax.models import calling, pretrained
from cifar_jax.models.building import model_factory
from cifar_jax.training import optimizers
from cifar_jax.training.first_head import with_first_head
from cifar_jax.training.network import Network
from cifar_jax.training.setup import TrialCache, set_up

VIT = {"width": 16, "depth": 3, "heads": 2}
CONVNEXT = {"widths": (4, 8), "blocks": (1, 2)}


@pytest.mark.parametrize(
    ("name", "args", "count", "learning"),
    [
        ("vit", VIT, 0, {"norm", "head"}),
        ("vit", VIT, 3, {"embedding", "block1", "block2", "block3", "norm", "head"}),
        ("convnext", CONVNEXT, 1, {"stage2_block2", "norm", "head"}),
        ("resnet", CONVNEXT, 2, {"stage2_block1", "stage2_block2", "head"}),
    ],
)
def test_the_last_blocks_and_what_follows_them_learn(name, args, count, learning):
    network = Network.build(model_factory(name, args, 0), (8, 8, 3), 2, None, count)
    paths = flatten_dict(network.structure.variables["params"], sep="/")
    free = [path for path in paths if not (network.freeze and re.search(network.freeze, path))]
    assert {path.partition("/")[0] for path in free} == learning


def test_a_network_without_blocks_is_told_of_freeze():
    with pytest.raises(InputError, match=r"CNN has none.*model\.freeze"):
        Network.build(model_factory("cnn", {}, 0), (8, 8, 3), 2, None, 1)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return saved_model(tmp_path_factory.mktemp("backbone"), "vit", VIT, (8, 8, 3))


@pytest.fixture
def setup_with(backbone, configured, blobs_file):
    def setup(**changes):
        config = configured(
            "finetune", data__source=blobs_file, model__init_from=backbone, **changes
        )
        return set_up(config, TrialCache())

    return setup


def test_frozen_blocks_cost_no_backward_pass_and_no_optimiser_state(setup_with):
    setup = setup_with(model__train_blocks=1)
    config, structure = setup.config, setup.network.structure
    params = structure.variables["params"]
    state = jax.eval_shape(optimizers.make_optimizer(config, setup.plan, {}).init, params)
    learning = sum(
        x.size for name in ("block3", "norm", "head") for x in jax.tree.leaves(params[name])
    )
    assert sum(x.size for x in jax.tree.leaves(state) if x.ndim) == 2 * learning  # Adam's moments

    def loss(params):
        params = optimizers.stop_frozen_gradients(params, config, setup.plan, 0)
        return calling.infer(structure.module, {"params": params}, np.ones((1, 8, 8, 3), "f")).sum()

    forward, both = (
        str(jax.make_jaxpr(f)(params)).count("dot_general") for f in (loss, jax.grad(loss))
    )
    assert both - forward == 2 * (6 + 1)  # two for each product of one block, and of the head


@pytest.mark.slow
def test_training_starts_from_a_head_that_fits(setup_with):
    setup = setup_with()
    assert (setup.config.model.train_blocks, setup.config.optimizer.learning_rate) == (
        pretrained.vit.FAMILY.tuning.train_blocks,
        pretrained.vit.FAMILY.tuning.learning_rate,
    )
    statistics, train = setup.start.statistics, setup.dataset.splits["train"]
    images = (train.images() - statistics["mean"]) / statistics["std"]
    logits = jax.jit(calling.infer, static_argnums=0)(
        setup.network.module, with_first_head(setup, statistics), images
    )
    assert (logits.argmax(axis=1) == train.labels).mean() > 0.7
    assert (
        "head" not in with_first_head(setup_with(model__init_head="random"), statistics)["params"]
    )


@pytest.mark.slow
def test_a_mobilenet_from_the_hub_is_credited_and_exported(configured, blobs_file, tmp_path):
    name = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
    config = configured(
        "probe", data__source=blobs_file, data__image_size=32, model__init_from=name
    )
    run, path = cifar_jax.train(config, tmp_path / "run"), pretrained.download(name)
    recorded = json.loads((run.workdir / "environment.json").read_text())["pretrained"]
    assert recorded["revision"] == path.parent.name
    (bundle,) = cifar_jax.export(run.workdir, "bundle", tmp_path / "model.zip").files
    card = zipfile.Path(bundle, "MODEL_CARD.md").read_text().replace("\\", "")
    assert f"{path.parent.name}, licence apache-2.0" in card
    assert cifar_jax.export(run.workdir, "onnx", tmp_path / "model.onnx").difference < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(("name", "args"), [("vit", VIT), ("convnext", CONVNEXT | {"patch": 2})])
def test_a_family_learns_from_fresh_weights(name, args, tiny, tmp_path):
    config = tiny(model__name=name, model__args=args, train__epochs=15)
    assert cifar_jax.train(config, tmp_path).metrics["test"]["accuracy"] > 0.8
