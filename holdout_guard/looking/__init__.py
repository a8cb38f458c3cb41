"""Looking: from predictions to a committed look, and only then to its scores."""
