"""Run folders made from logits that a test chooses, with no training."""

import numpy as np

from cifar_jax import files
from cifar_jax.analysis.metrics import score
from cifar_jax.config import default_config
from cifar_jax.data.dataset import Split
from cifar_jax.reports.evidence import record
from cifar_jax.runs.folder import Run
from cifar_jax.runs.records import to_json

HOSTILE = [
    "<script>document.title='owned'</script>",
    '"><img src=x onerror=alert(1)>',
    "=1+1",
    "a|b *c* [d](http://localhost/e) `f` $g$",
    "</svg>&amp;{{ 7*7 }}\x1b[31m\n# 猫",
]
LAYERS = [
    {"name": "conv", "kind": "Conv", "shape": [8, 8, 4], "parameters": 112, "flops": 13824},
    {"name": "norm", "kind": "BatchNorm", "shape": [8, 8, 4], "parameters": 8, "flops": 0},
    {"name": "head", "kind": "Dense", "shape": [3], "parameters": 15, "flops": 24},
]


def split_of(images, labels, prefix=""):
    places = np.arange(len(labels))
    ids = np.array([f"{prefix}{place}" for place in places])
    return Split(images, places, labels.astype(np.int32), ids, places[:, None].astype(np.uint64))


def planted_split(counts, recalls, side=8, confidence=None):
    """So many images of each class, and so many of them right. The rest go to the next class."""
    counts, recalls = np.broadcast_arrays(counts, recalls)
    labels = np.repeat(np.arange(len(counts)), counts)
    right = np.concatenate(
        [np.arange(n) < round(n * r) for n, r in zip(counts, recalls, strict=True)]
    )
    rng = np.random.default_rng(0)
    odds = confidence or min(right.mean(), 0.999)
    margin = np.log(odds / (1 - odds) * (len(counts) - 1)) + rng.uniform(0, 0.01, (len(labels), 1))
    logits = margin * np.eye(len(counts))[np.where(right, labels, (labels + 1) % len(counts))]
    images = rng.integers(0, 256, (len(labels), side, side, 3), np.uint8)
    return split_of(images, labels), logits.astype(np.float32)


def planted_run(
    folder, classes=("cat", "dog", "owl"), data=None, config=None, caveats=(), **splits
):
    """A clean run, but for the splits given; None leaves one out."""
    clean = planted_split([400] * len(classes), 0.95)
    splits = {"train": clean, "validation": clean, "test": clean} | splits
    scored = {name: pair for name, pair in splits.items() if pair}
    run, settings = Run(folder), default_config()
    settings.update_from_flattened_dict(config or {})
    files.write_json(run.config, settings.to_dict())
    files.write_json(run.environment, {"versions": {"jax": "0.0"}, "device_count": 1})
    described = {
        name: {
            "count": len(split),
            "fingerprint": split.fingerprint,
            "per_class": np.bincount(split.labels, minlength=len(classes)).tolist(),
        }
        for name, (split, _) in scored.items()
    }
    shape = scored["train"][0].store.shape[1:]
    basics = {"classes": classes, "image_shape": shape, "resize": "crop", "splits": described}
    files.write_json(run.data, basics | (data or {}))
    header = "epoch,train_loss,train_accuracy,val_loss,val_accuracy,learning_rate,seconds"
    rows = [
        [epoch, 1 / epoch, 1 - 0.4 / epoch]
        + ([1.2 / epoch, 1 - 0.5 / epoch] if splits["validation"] else ["", ""])
        + [0.01, 1]
        for epoch in (1, 2, 3)
    ]
    files.write_text(run.history, files.csv_text(header.split(","), rows))
    metrics = {"parameters": 135, "best_epoch": 2, "epochs": 3, "stopped_early": False}
    metrics |= {"temperature": 1.0, "views": "plain", "latency_ms": 0.5}
    metrics["seconds"] = {"total": 3, "compile": 1, "train": 1}
    metrics |= {
        name: pair and to_json(score(pair[1], pair[0].labels, classes, groups=pair[0].groups))
        for name, pair in splits.items()
    }
    files.write_json(run.metrics, metrics | ({"caveats": caveats} if caveats else {}))
    network = {"parameters": 135, "flops": 13848, "depth": 1, "residual_share": 0, "layers": LAYERS}
    files.write_json(run.analysis / "network.json", network)
    record(run, classes, scored)
    return run
