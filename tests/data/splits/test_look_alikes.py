"""Features as evidence for groups, on made-up features whose groups are known."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from cifar_jax.data.splits.evidence import Clue, Evidence
from cifar_jax.data.splits.groups import find_groups
from cifar_jax.data.splits.look_alikes import with_look_alikes


def groups_of(features, labels):
    hashes = np.arange(1, len(labels) + 1, dtype=np.uint64)
    evidence = Evidence(hashes, np.zeros(len(labels), int), None, (Clue.of("copy", hashes),))
    return with_look_alikes(find_groups(evidence, labels), labels, np.float32(features)).groups


def views(subjects, seed, spread=0.6):
    """Three classes of subjects, and a view of each subject that is listed."""
    rng, count = np.random.default_rng(seed), subjects.max() + 1
    own = rng.normal(size=(3, 64))[np.arange(count) % 3] + rng.normal(0, spread, (count, 64))
    return own[subjects] + rng.normal(0, spread / 4, (len(subjects), 64)), subjects % 3


@pytest.mark.parametrize(("count", "each"), [(12, 3), (60, 2), (30, 20)])
def test_the_views_of_one_subject_are_one_group(count, each):
    subjects = np.random.default_rng(0).permutation(np.arange(count).repeat(each))
    assert adjusted_rand_score(subjects, groups_of(*views(subjects, count))) == 1


@pytest.mark.parametrize("count", [6, 15, 300])
@pytest.mark.parametrize("spread", [0.0, 0.02, 0.6])
def test_a_class_is_no_group_however_tight(count, spread):
    assert len(set(groups_of(*views(np.arange(count), count, spread)))) == count


def test_a_chain_through_a_class_gives_way():
    angles = np.tile(np.linspace(0, 1, 100), 2) + np.repeat([0, 2], 100)
    assert len(set(groups_of(np.c_[np.cos(angles), np.sin(angles)], np.repeat([0, 1], 100)))) == 200


def test_a_few_pairs_leave_the_splits_as_other_recipes_have_them():
    assert len(set(groups_of(*views(np.r_[0:100, 0:3], seed=1)))) == 103
