"""Readers that reproduce the samples of runs saved in format 1."""
