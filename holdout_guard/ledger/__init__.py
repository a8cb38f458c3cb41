"""Storage: the database, its one writer, encrypted rows and the witness files."""
