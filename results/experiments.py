"""The `cifar-jax` commands behind each folder of results."""

ABLATION = """sweep --config=cnn --config.data.train_limit=5000 --seeds=3 --test=all
    --step='30_epochs: train.epochs=30'
    --step='crop_and_flip: augment.crop=4 augment.flip=true'
    --step='batch_norm: model.args.batch_norm=true'
    --step='schedule: optimizer.schedule=warmup_cosine optimizer.warmup_start=0.0333'
    --step='flip_averaging: eval.tta=flip'
    --variant='mixup: augment.mixup=0.2'
    --variant='cutmix: augment.cutmix=1.0'
    --variant='randaugment: augment.randaugment=2'"""

EXPERIMENTS = {
    "label_noise": [
        """sweep --config=ioc --seeds=3 --test=all
        --grid=data.label_noise=0,0.2,0.4,1 --variant='mlp: model.args.convex=false'"""
    ],
    "ioc_search": [
        """sweep --config=ioc --config.train.epochs=15 --config.optimizer.schedule=cosine --seeds=3
        --grid=optimizer.projection=exp,clip
        --grid='model.args.widths=(64,),(256,),(512,),(64,64),(256,256),(64,64,64,64)'"""
    ],
    "ablation": [ABLATION],
    "deep_parts": [
        """sweep --config=deep --config.train.epochs=3 --config.data.train_limit=10000 --seeds=3
        --config.train.batch_size=128 --config.augment.sizes=0.75 --test=none
        --variant='no_shortcuts: model.args.shortcuts=false'
        --variant='no_batch_norm: model.args.batch_norm=false'"""
    ],
    "ioc_cnn_twin": [
        "train --config=ioc_cnn --config.train.epochs=2 --config.model.args.convex=false"
    ],
    "residual_cnn_5_epochs": [
        "train --config=residual_cnn --config.train.epochs=5 --config.optimizer.schedule_epochs=50"
    ],
    "resnet_10_epochs": [
        "train --config=resnet --config.train.epochs=10 --config.optimizer.warmup_epochs=0.5"
    ],
    "cnn_tuned": ["train --config=cnn_tuned --config.eval.tta=true"],
    "quickstart": ["sweep --config=quickstart --seeds=10"],
    "fast": [f"train --config=fast --config.seed={seed}" for seed in range(3)],
    "fast94": ["train --config=fast94 --config.seed=0"],
} | {
    recipe: [f"train --config={recipe}"]
    for recipe in (
        *("ioc", "mlp", "ioc_cnn", "deep"),
        *("residual_cnn", "resnet", "resnet_early_stop", "fast96"),  # these want an accelerator
    )
}

# Published validation accuracies by epoch, which are drawn beside ours.
REPORTED_CURVES = {
    "residual_cnn_5_epochs": {1: 0.509, 5: 0.739},
    "residual_cnn": {1: 0.509, 5: 0.739, 10: 0.832},
}
