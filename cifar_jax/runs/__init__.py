"""The run folder: its paths, its typed records, its identity and its lock."""
