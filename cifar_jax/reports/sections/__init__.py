"""The parts of the report. Each is a function from the facts to a section."""
