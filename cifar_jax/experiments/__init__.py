"""Trials: one run from its set-up to its report, and many of them in a sweep or in folds."""
