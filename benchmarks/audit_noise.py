"""How many of the labels that `audit` doubts are really wrong, on CIFAR-10N (Wei et al., 2022).

    python benchmarks/audit_noise.py cifar10n-labels.npz [--limit=N]

The file holds `clean_label` and the crowd's labels for CIFAR-10's training images, in their order.
"""

import argparse
import dataclasses
import time

import numpy as np

from cifar_jax.commands.audit import FOLDS, ranked
from cifar_jax.config import default_config
from cifar_jax.data.dataset import Dataset
from cifar_jax.data.loading import load_dataset
from cifar_jax.devices.memory import use_one_heap
from cifar_jax.experiments.cross_validation import cross_validated


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("labels", help="the .npz of CIFAR-10N's labels")
    parser.add_argument("--key", default="aggre_label", help="which of its label sets to audit")
    parser.add_argument("--limit", type=int, help="audit only the first so many images")
    args = parser.parse_args()
    use_one_heap()  # as the command line does

    data = default_config().data
    data.val_fraction = 0.0
    cifar = load_dataset(data)
    clean = cifar.splits["train"].take(slice(args.limit))
    with np.load(args.labels) as crowd:
        official, given = (crowd[key][clean.ids.astype(int)] for key in ("clean_label", args.key))
    if (official != clean.labels).any():
        parser.error(f"{args.labels} is not in the order of CIFAR-10's training images")
    noisy = dataclasses.replace(clean, labels=given.astype(np.int32))

    started = time.perf_counter()
    predicted = cross_validated(Dataset(cifar.classes, {"train": noisy}, cifar.resize), FOLDS)
    order, _ = ranked(noisy, predicted, cifar.classes)
    wrong = (given != official)[order]
    print(f"{len(wrong):,} images, {wrong.mean():.1%} mislabelled")
    print(f"{time.perf_counter() - started:.0f} s")
    print(f"proxy models' accuracy on true labels: {np.mean(predicted.argmax(1) == official):.1%}")
    for count in (len(wrong) // 500, len(wrong) // 50, wrong.sum()):
        print(f"really mislabelled among the first {count:,}: {wrong[:count].mean():.1%}")


if __name__ == "__main__":
    main()
