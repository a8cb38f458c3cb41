"""Holdout Guard: an experiment ledger that seals a test set and counts every look at it."""

__version__ = "0.1.0"
