"""`python -m cifar_jax COMMAND` is another way to write `cifar-jax COMMAND`."""

import sys

from cifar_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
