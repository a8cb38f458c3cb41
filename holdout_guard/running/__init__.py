"""Running: cross-validation, and scores that were worked out elsewhere."""
