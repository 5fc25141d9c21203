"""Sets from TensorFlow Datasets, in ArrayRecord format. Reading them needs no TensorFlow."""

import importlib.util
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.console import notice, progress
from cifar_jax.data.sources.cifar import data_home
from cifar_jax.data.sources.listing import stamp
from cifar_jax.data.sources.source import (
    UNSPLIT,
    Part,
    Source,
    distinct_names,
    natural_order,
    some,
    split_named,
)
from cifar_jax.errors import CifarJaxError, InputError
from cifar_jax.files import read_json

CLASS_KEYS = ("pythonClassName", "python_class_name", "type")  # in a set's features.json
OWN_FEATURES = "tensorflow_datasets.core.features."


class Column:
    """One feature of a split's records, read a slice at a time."""

    def __init__(self, records: Any, key: str) -> None:
        self.records, self.key = records, key

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: slice) -> list[Any]:
        try:
            return [self.records[row][self.key] for row in range(len(self))[rows]]
        except (RuntimeError, ValueError, IndexError, OSError) as error:
            raise InputError(
                f"a TFDS record is damaged ({error}); prepare the set again"
            ) from error


def read(name: str) -> Source:
    """`name` is as TFDS spells it: NAME[/CONFIG][:VERSION]."""
    if not re.fullmatch(r"\w+(/\w[\w.=-]*)?(:[\d.*]+)?", name):
        raise InputError(f"tfds:{name} is not a TFDS name; write tfds:NAME[/CONFIG][:VERSION]")
    folder = _find(name) or _prepare(name)
    _refuse_foreign_code(folder)
    version = stamp(sorted(folder.iterdir()))

    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(folder)
    features, supervised = builder.info.features, builder.info.supervised_keys or ()
    image = _feature(features, tfds.features.Image, (*supervised, "image"), name)
    label = _feature(features, tfds.features.ClassLabel, (*supervised, "label"), name)
    classes = distinct_names(features[label].names)

    given = list(builder.info.splits)
    splits = {split_named(own, only=True): own for own in given if own.isalpha()}
    parts = {}
    for split, own in ({UNSPLIT: given[0]} if len(given) == 1 else splits).items():
        if split is None:
            continue
        try:  # the pictures stay encoded, for our own decoder
            records = builder.as_data_source(own, decoders={image: tfds.decode.SkipDecoding()})
        except (NotImplementedError, ValueError, ImportError) as error:
            raise InputError(
                f"cannot read {folder} as ArrayRecord ({str(error).split('. ')[0]}); "
                "TFDS will not prepare it again in the same place, so set TFDS_DATA_DIR to a new "
                "folder, and prepare it there with file_format='array_record' (with the "
                "`tfds-prepare` extra, this command does that for a set in TFDS's catalogue)"
            ) from error
        labels = _labels(Column(records, label), f"{folder} {own}", version)
        if (labels < 0).any():
            notice(f"the {own} split of tfds:{name} lacks labels, and is not used")
        else:
            parts[split] = Part(Column(records, image), np.array(classes)[labels], version)
    return Source(parts, classes, layout=f"'{image}' and '{label}' from {folder}")


def _homes() -> list[Path]:
    """Where sets are looked for. The first is also where they are prepared."""
    chosen = os.environ.get("TFDS_DATA_DIR")
    usual = [data_home() / "tensorflow_datasets", data_home(), Path.home() / "tensorflow_datasets"]
    return [Path(chosen).expanduser()] if chosen else usual


def _find(name: str) -> Path | None:
    """The newest prepared version. TFDS's own search may ask the network, and imports code."""
    path, _, version = name.partition(":")
    for home in _homes():
        folder = home / path
        if (default := folder / ".config" / "metadata.json").is_file():
            folder /= read_json(default)["default_config_name"]
        infos = folder.glob(f"{version or '*.*.*'}/dataset_info.json")
        if versions := natural_order(info.parent.name for info in infos):
            return (folder / versions[-1]).resolve()
    return None


def _prepare(name: str) -> Path:
    home = _homes()[0]
    if importlib.util.find_spec("tensorflow") is None:
        raise InputError(
            f"tfds:{name} is not prepared in {home}; set TFDS_DATA_DIR to where it is, or "
            "install the `tfds-prepare` extra to have it prepared there"
        )
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name, data_dir=home, file_format="array_record")
        builder.download_and_prepare()
    except tfds.core.DatasetNotFoundError as error:
        raise InputError(f"TFDS has no set named {name}; see its catalogue") from error
    except Exception as error:  # each set's own code downloads and parses it
        raise CifarJaxError(f"TFDS could not prepare {name}: {error}") from error
    return Path(builder.data_dir)


def _refuse_foreign_code(folder: Path) -> None:
    """TFDS imports whichever module a set's description names for a feature."""

    def check(node: Any) -> None:
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            if isinstance(value, dict | list):
                check(value)
            elif key in CLASS_KEYS and not str(value).startswith(OWN_FEATURES):
                raise InputError(f"{folder} needs the code of {value}; use TFDS's own features")

    check(read_json(folder / "features.json"))


def _feature(features: Any, kind: type, preferred: tuple[Any, ...], name: str) -> str:
    keys = [key for key, feature in features.items() if isinstance(feature, kind)]
    for key in keys if len(keys) == 1 else preferred:
        if key in keys:
            return key
    raise InputError(
        f"tfds:{name} needs one {kind.__name__} feature to be a classification set; "
        f"its features are {some(features.keys(), 20)}"
    )


def _labels(column: Column, subject: str, version: str) -> np.ndarray:
    """Cached, since reading the labels means reading every record."""
    from cifar_jax.data.cache import cached_dir

    def save(folder: Path) -> None:
        starts = progress(range(0, len(column), 1000), desc="reading labels", unit="k")
        labels = [label for start in starts for label in column[start : start + 1000]]
        np.save(folder / "labels.npy", np.array(labels, np.int64))

    return np.load(cached_dir("labels", subject, version, save) / "labels.npy")
