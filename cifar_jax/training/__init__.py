"""The state, the step, the optimisers, the loop and its checkpoints."""
