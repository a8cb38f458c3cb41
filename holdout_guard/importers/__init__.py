"""History from other trackers: their records, what their metrics are, and the events for them."""
