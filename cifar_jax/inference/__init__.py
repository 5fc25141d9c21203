"""The saved model and its one forward pass."""
