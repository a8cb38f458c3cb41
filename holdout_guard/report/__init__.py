"""Reports: one model of a study, and a renderer for each format. No sealed row is read."""
