"""What the record says about a study: its estimate, the verdicts and the findings."""
