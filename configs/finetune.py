"""Fine-tune the last blocks of a pretrained network, to classify your own pictures.

It goes on from where `probe` ends, and pays most for pictures that are unlike photographs. The
values that are `auto` are chosen from your data and the backbone, so it should need no tuning.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    # A pretrained network expects large pictures, so small ones must be enlarged.
    config.data.min_image_size = 224
    # The first limit is for a CPU, and the second for a GPU or TPU.
    config.data.max_image_size = (128, 224)
    config.data.balance = "auto"
    # The backbone, the size and the groups are `probe`'s, so the two share features and splits.
    config.data.group_by_features = True
    # Take the architecture from the pretrained weights.
    config.model.name = "auto"
    config.model.init_from = "timm/convnext_tiny.fb_in22k"
    config.model.init_head = "probe"
    # The blocks before these are frozen, and cost no backward pass and no optimiser state.
    config.model.train_blocks = "auto"
    config.augment.flip = "auto"
    config.augment.zoom = 0.35
    config.optimizer.learning_rate = "auto"
    config.optimizer.weight_decay = 0.01
    config.optimizer.decay_only_kernels = True
    config.optimizer.schedule = "warmup_cosine"
    # The pretrained layers need less change than the new head, so they learn at half its rate.
    config.optimizer.groups = {"body": {"match": "^(?!head/)", "rate_scale": 0.5}}
    config.train.epochs = "auto"
    # That is 5 epochs for 1,000 images. Smaller data sets get more epochs, and larger ones fewer.
    config.train.auto_images = 5_000
    config.train.batch_size = "auto"
    # Choose the best epoch by loss: on a small validation split, accuracy is mostly luck.
    config.train.monitor = "loss"
    config.eval.tta = "auto"
    return config
