"""cifar-jax beside PyTorch, on this machine: `python -m benchmarks`."""
