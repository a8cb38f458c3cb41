"""The whole job from the terminal, for models that are trained elsewhere."""

import click

COMMANDS: list[click.Command] = []
