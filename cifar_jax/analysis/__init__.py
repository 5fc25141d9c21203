"""Functions of arrays and of a forward pass."""
