"""Figures and pages, made from the run folder alone."""
