"""Fine-tune a ResNet-18 that was trained on ImageNet, to classify your own pictures.

This is the most accurate recipe for photographs. The values that are `auto` are chosen from your
data, so it should need no tuning.
"""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    # The network shrinks its input 32 times, so small pictures must be enlarged.
    config.data.min_image_size = 160
    # The first limit is for a CPU, and the second for a GPU or TPU.
    config.data.max_image_size = (160, 224)
    config.data.balance = "auto"
    # Take the architecture from the pretrained weights.
    config.model.name = "auto"
    config.model.init_from = "timm/resnet18.a1_in1k"
    config.augment.flip = "auto"
    config.augment.zoom = 0.35
    config.optimizer.learning_rate = 4e-3
    config.optimizer.weight_decay = 0.01
    config.optimizer.decay_only_kernels = True
    config.optimizer.schedule = "warmup_cosine"
    # The pretrained layers need less change than the new head, so they learn at half its rate.
    config.optimizer.groups = {"body": {"match": "^(?!head/)", "rate_scale": 0.5}}
    config.train.epochs = "auto"
    # That is 12 epochs for 1,000 images. Smaller data sets get more epochs, and larger ones fewer.
    config.train.auto_images = 12_000
    config.train.batch_size = "auto"
    config.train.label_smoothing = 0.1
    # Choose the best epoch by loss: on a small validation split, accuracy is mostly luck.
    config.train.monitor = "loss"
    config.eval.tta = "auto"
    return config
