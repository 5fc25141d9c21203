"""`python -m cifar_jax.main` is another way to write `cifar-jax train`."""

import sys

from cifar_jax.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "train")
    sys.exit(main())
