"""Write small sources, and read back what was understood of them."""

from collections import Counter

from data_samples import encoded, noise, settings, write

from cifar_jax.data.sources.opening import open_source


def pictures(root, names):
    """A picture at each of these paths, which are returned."""
    names = list(names)
    for name in names:
        write(root / name, encoded(noise(name)))
    return names


def lines(path, *rows, separator=","):
    """A text file of these rows, each a string or a tuple of cells."""
    texts = (row if isinstance(row, str) else separator.join(map(str, row)) for row in rows)
    return write(path, "".join(f"{text}\n" for text in texts))


def opened(source, **keys):
    return open_source(settings(source, **keys))


def answers(source, **keys):
    """Each picture's split and label, by its path."""
    return {
        str(path): (split, str(label))
        for split, part in opened(source, **keys).parts.items()
        for path, label in zip(part.ids, part.labels, strict=True)
    }


def counts(source, **keys):
    """Each split's count of each class."""
    parts = opened(source, **keys).parts
    return {split: dict(Counter(map(str, part.labels))) for split, part in parts.items()}
