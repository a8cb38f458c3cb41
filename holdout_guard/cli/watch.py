"""`guard watch`: guard a script without changing it."""

import click


@click.command()
def watch() -> None:
    """Run a script or a notebook, and record its splits, runs and looks."""
    raise click.ClickException("Not built yet.")
