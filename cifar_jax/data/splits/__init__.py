"""Which pictures belong together, how the splits are cut, and what a model has seen."""
