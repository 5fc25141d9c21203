"""Each kind of source, read into a `Source`. Only the one that is needed gets imported."""

import dataclasses
from pathlib import Path

from cifar_jax.config import ConfigDict
from cifar_jax.data.source import SPLIT_WORDS, UNSPLIT, Source
from cifar_jax.errors import InputError


def open_source(data: ConfigDict) -> Source:
    """The source that `data.source` names, with its parts in order and none of them empty."""
    source = _read(data)
    order = (UNSPLIT, *SPLIT_WORDS)
    parts = {n: source.parts[n] for n in order if n in source.parts and len(source.parts[n].labels)}
    if not parts:
        raise InputError(f"{data.source} holds no images")
    if list(parts) == ["train"]:  # one split is no split
        parts = {UNSPLIT: parts["train"]}
    return dataclasses.replace(source, parts=parts)


def _read(data: ConfigDict) -> Source:
    from cifar_jax.data.sources import cifar, digits, npz

    name = data.source
    if name in cifar.SETS:
        return cifar.read_named(name)
    if name == "digits":
        return digits.read()
    path = Path(name).expanduser()
    if not path.exists():
        raise InputError(
            f"the data source {name} does not exist; give a path, cifar10, cifar100, digits "
            "or tfds:NAME"
        )
    return npz.read(path)
