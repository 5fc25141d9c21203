"""How well the backbone's features find an unknown class, wrong labels, and groups.

    python -m benchmarks.backbone_uses novelty audit groups

It uses the recipe `probe` on the flowers, with nothing set but the source. They
are read from $CIFAR_JAX_DATA/flowers. docs/features.md has the results.
"""

import argparse
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance
from sklearn.metrics import roc_auc_score

import cifar_jax
from benchmarks.probe_accuracy import CACHE, DATA, config_for, draw, everything_in, quiet, train
from cifar_jax.data.dataset import Split
from cifar_jax.inference.novelty import Novelty
from cifar_jax.training.setup import set_up

FLOWERS = DATA / "flowers"
DRAWS, PLANTED, SHOWN = 5, 12, 20
SUBJECTS, VIEWS = 8, 4  # of each class, and of each subject


def novelty(scratch: Path) -> None:
    """Leave out each class in turn, and rate it beside unseen pictures of the other four.

    It calls the function that `train` calls, but writes no run folders.
    """
    pool, features = everything_in(FLOWERS)
    for each in (500, 25, 5):
        drawn, fresh = draw(pool, each, seed=0)
        aurocs, false_alarms, found = [], [], []
        for unknown in np.unique(pool.labels):
            known = drawn[pool.labels[drawn] != unknown]
            rate = Novelty.fit(features[known], pool.labels[known], pool.groups[known])
            assert rate is not None
            scores, is_unknown = rate(features[fresh]), pool.labels[fresh] == unknown
            aurocs.append(roc_auc_score(is_unknown, scores))
            false_alarms.append(np.mean(scores[~is_unknown] > 0.95))
            found.append(np.mean(scores[is_unknown] > 0.95))
        print(
            f"{each} a class: AUROC {np.mean(aurocs):.3f} {np.round(aurocs, 3)}; above 0.95 are "
            f"{np.mean(false_alarms):.1%} of the known and {np.mean(found):.1%} of the unknown"
        )


def audit(scratch: Path) -> None:
    """Move 12 of 150 pictures to another class's folder, and see where `audit` lists them."""
    pool, _ = everything_in(FLOWERS)
    classes = sorted({Path(name).parent for name in pool.ids})
    for seed in range(DRAWS):
        random, (drawn, _) = np.random.default_rng(seed), draw(pool, 30, seed)
        drawn = random.permutation(drawn)
        labels = pool.labels[drawn]
        labels[:PLANTED] = (labels[:PLANTED] + random.integers(1, 5, PLANTED)) % 5
        names = [
            f"{classes[label]}/{place}.jpg" for label, place in zip(labels, drawn, strict=True)
        ]
        run = train(copied(pool.ids[drawn], names, scratch / f"{seed}"), scratch / f"run{seed}")
        with quiet():
            rows = cifar_jax.audit(run.root)
        is_planted = np.isin([row.id for row in rows], names[:PLANTED])
        is_doubted = np.array([row.score > 0.5 for row in rows])
        print(
            f"draw {seed}: {is_planted[:SHOWN].sum()} of {PLANTED} in the first {SHOWN}; it doubts "
            f"{is_doubted.sum()} of {len(rows)}, {is_planted[is_doubted].sum()} of them planted"
        )


def groups(scratch: Path) -> None:
    """The flowers' splits, and the groups among views that were cut from the same photos."""
    print("flowers:", {name: len(split) for name, split in splits_of(FLOWERS, True).items()})
    pool, random = everything_in(FLOWERS)[0], np.random.default_rng(0)
    subjects = pool.ids[draw(pool, SUBJECTS, seed=0)[0]].repeat(VIEWS)
    # Shuffled numbers, so that the names give no group away.
    numbers = random.permutation(len(subjects))
    for name, number in zip(subjects, numbers, strict=True):
        (folder := scratch / Path(name).parent).mkdir(exist_ok=True)
        another_view(Image.open(FLOWERS / name), random).save(folder / f"{number}.png")
    for by_features in (False, True):
        split = splits_of(scratch, by_features)["train"]
        assert split.groups is not None
        truth = subjects[np.argsort(numbers)][[int(Path(name).stem) for name in split.ids]]
        together, same = (np.triu(each[:, None] == each, 1) for each in (split.groups, truth))
        print(
            f"views, features {by_features}: {together[same].mean():.1%} of the pairs of views "
            f"share a group, and {(together & ~same).sum()} other pairs do"
        )


def another_view(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    """Turned by up to 20 degrees, cropped to 55% to 85% of each side, and lit differently."""
    photo = photo.convert("RGB").rotate(random.uniform(-20, 20), Image.Resampling.BILINEAR)
    share = random.uniform(0.55, 0.85)
    corner = random.uniform(0.05, 0.95 - share, 2)
    left, top, right, bottom = np.r_[corner, corner + share] * (photo.size * 2)
    cropped = photo.crop((left, top, right, bottom))
    return ImageEnhance.Brightness(cropped).enhance(random.uniform(0.8, 1.2))


def splits_of(source: Path, by_features: bool) -> dict[str, Split]:
    config = config_for(source, "probe", {"data.group_by_features": str(by_features).lower()})
    with quiet():
        return set_up(config, CACHE).dataset.splits


def copied(ids: np.ndarray, names: Sequence[str] | np.ndarray, folder: Path) -> Path:
    for source, name in zip(ids, names, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(FLOWERS / source, folder / name)
    return folder


def main() -> None:
    parts = {part.__name__: part for part in (novelty, audit, groups)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
