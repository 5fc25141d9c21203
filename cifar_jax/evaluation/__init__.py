"""Score a trained model: find its held-out images, measure it on them, and record the result."""
