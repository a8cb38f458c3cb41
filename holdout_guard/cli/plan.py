"""`guard plan`: how many test rows a question needs."""

import click

from holdout_guard.cli.options import as_json, echo, examples, format_option, ledger_option
from holdout_guard.errors import BadInput


@click.command(epilog=examples("guard plan --accuracy 0.8 --margin 0.02 --looks 5"))
@click.option(
    "--margin",
    type=float,
    metavar="MARGIN",
    help="How far below the accuracy its 95% lower bound may lie, such as 0.02.",
)
@click.option(
    "--accuracy",
    type=float,
    default=0.8,
    metavar="SCORE",
    help="The accuracy that you expect, for --margin. Default: 0.8.",
)
@click.option(
    "--gain",
    type=float,
    metavar="GAIN",
    help="The gain in accuracy over another model that you want to show, such as 0.05.",
)
@click.option(
    "--differing",
    type=float,
    metavar="FRACTION",
    help="The fraction of rows on which the two models disagree. Default: twice the gain.",
)
@click.option(
    "--looks",
    type=click.IntRange(1, 10**6),
    default=1,
    metavar="N",
    help="How many looks you plan to take. More looks need more rows. Default: 1.",
)
@format_option("json")
@ledger_option
def plan(
    margin: float | None,
    accuracy: float,
    gain: float | None,
    differing: float | None,
    looks: int,
    format_: str,
    ledger: str | None,
) -> None:
    """Work out how many rows your test set needs.

    Give --margin to ask how many rows measure an accuracy that precisely. Give --gain to ask how
    many rows show that one model beats another. Without either, it answers for a margin of 0.02 and
    a gain of 0.05.

    The answers are for accuracy on independent rows. The command needs no ledger.
    """
    from holdout_guard.metrics.analysis.sample_size import rows_for_gain, rows_for_margin
    from holdout_guard.report.text import Paragraph, as_text
    from holdout_guard.text import counted

    if differing is not None and gain is None:
        raise BadInput("--differing is used only to plan for a gain. Give --gain too.")
    if margin is None and gain is None:
        margin, gain = 0.02, 0.05
    answers: dict[str, object] = {"looks": looks, "margin": None, "gain": None}
    budget, sentences = f"with a budget of {counted(looks, 'look')}", []
    if margin is not None:
        rows = rows_for_margin(accuracy, margin, looks)
        answers["margin"] = {"rows": rows, "margin": margin, "accuracy": accuracy}
        sentences.append(
            f"{rows} rows put the 95% lower bound within {margin:g} of an accuracy of "
            f"{accuracy:g}, {budget}."
        )
    if gain is not None:
        differing = min(1.0, 2 * gain) if differing is None else differing
        rows = rows_for_gain(gain, differing, looks)
        answers["gain"] = {"rows": rows, "gain": gain, "differing": differing}
        sentences.append(
            f"{rows} rows show a true gain of {gain:g} four times in five, when {differing:g} of "
            f"the predictions differ, {budget}."
        )
    echo(as_json(answers) if format_ == "json" else as_text(map(Paragraph, sentences)))
