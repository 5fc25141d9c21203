"""From a source to batches: reading, splitting, ordering and augmenting."""
