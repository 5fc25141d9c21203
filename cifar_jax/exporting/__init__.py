"""The model in other formats. Each writer returns a way to run what it wrote, for the check."""
