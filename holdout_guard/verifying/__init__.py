"""Whether a ledger is as it was written, and whether a report of it is true and current."""
