"""The errors that users see as a single line. Each message names the cause and the fix."""


class CifarJaxError(Exception):
    """The work failed: for example, training diverged, the disk filled or a download broke.

    It is also the base class of `InputError`, so catching it catches both. The command line prints
    the message and exits with status 1.

    Example:
        >>> try:
        ...     cifar_jax.load("runs/no-such-run")
        ... except cifar_jax.CifarJaxError as error:
        ...     print(type(error).__name__)
        InputError
    """

    exit_status = 1


class InputError(CifarJaxError, ValueError):
    """The config, the data or an argument is wrong. The message names the cause and the fix.

    It is both a `CifarJaxError` and a `ValueError`. The command line prints the message and exits
    with status 2.

    Example:
        >>> config = cifar_jax.get_config("quickstart")
        >>> config.train.epoch = 5
        >>> try:
        ...     cifar_jax.train(config)
        ... except cifar_jax.InputError as error:
        ...     print(error)
        unknown config key train.epoch; did you mean train.epochs?
    """

    exit_status = 2


class LostHost(CifarJaxError):
    """One of several hosts has stopped answering, so the others cannot continue."""


class Interrupted(KeyboardInterrupt):
    """Training was stopped by Ctrl-C or SIGTERM, after it had saved a checkpoint."""
