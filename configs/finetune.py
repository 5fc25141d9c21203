"""For your own pictures, from an ImageNet ResNet: the most accurate choice for photographs."""

from cifar_jax import config as configs


def get_config() -> configs.ConfigDict:
    config = configs.default_config()
    config.data.min_image_size = 160  # the network shrinks its input 32 times
    config.data.max_image_size = (160, 224)
    config.data.balance = "auto"
    config.model.name = "auto"
    config.model.init_from = "timm/resnet18.a1_in1k"
    config.augment.flip = "auto"
    config.augment.zoom = 0.35
    config.optimizer.learning_rate = 4e-3
    config.optimizer.weight_decay = 0.01
    config.optimizer.decay_only_kernels = True
    config.optimizer.schedule = "warmup_cosine"
    config.optimizer.groups = {"body": {"match": "^(?!head/)", "rate_scale": 0.5}}
    config.train.epochs = "auto"
    config.train.auto_images = 12_000
    config.train.batch_size = "auto"
    config.train.label_smoothing = 0.1
    config.train.monitor = "loss"  # on a small validation split, accuracy is mostly luck
    config.eval.tta = "auto"
    return config
