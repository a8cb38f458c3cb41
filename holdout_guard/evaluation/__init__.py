"""Metrics and statistics. Pure computation: nothing here knows the ledger."""
