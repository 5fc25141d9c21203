"""What each command does: one file for each, and nothing else."""
