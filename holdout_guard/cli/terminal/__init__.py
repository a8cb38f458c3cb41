"""The whole job from the terminal, for models that are trained elsewhere."""

import click

from holdout_guard.cli.terminal import recording, scoring, sealing

COMMANDS: list[click.Command] = [
    *(sealing.seal, sealing.add, scoring.features, scoring.score),
    *(recording.log_cv, recording.reuse, recording.declare),
]
