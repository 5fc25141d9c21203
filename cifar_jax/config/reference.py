"""Print docs/config.md, the reference of the config keys. `make docs` runs this module."""

import itertools
import sys
from collections.abc import Iterable

from cifar_jax.config.schema import GROUP_KEYS, KEYS, Key

INTRODUCTION = """\
# Config keys

Change any key with `--config.KEY=VALUE`, or in Python with `config.train.epochs = 3`. The defaults
below hold unless the [recipe](recipes.md) sets another. `make docs` writes this page.
"""
GROUPS = """\
## optimizer.groups.NAME

A parameter belongs to the first group, in the order of their names, whose `match` is found in its
path. Where a group leaves out `name`, `weight_decay`, `momentum` or `nesterov`, it takes the
optimiser's own.
"""


def page() -> str:
    """Return the text of docs/config.md, with a table for each section of the config."""
    parts = [INTRODUCTION]
    for group, keys in itertools.groupby(KEYS.items(), lambda item: item[0].rpartition(".")[0]):
        parts += [f"## {group or 'The run'}\n", _table(keys)]
    return "\n".join([*parts, GROUPS, _table(GROUP_KEYS.items())])


def _table(keys: Iterable[tuple[str, Key]]) -> str:
    rows = (
        f"| `{path}` | `{key.default!r}` | {key.doc} | {key.kind.words} |\n" for path, key in keys
    )
    return "| Key | Default | Meaning | Values |\n| --- | --- | --- | --- |\n" + "".join(rows)


if __name__ == "__main__":
    sys.stdout.buffer.write(page().encode())
