"""The `oed` command: parse, call, print.

Commands import what they need when they run, so that `oed --help` is quick, and a saved study
needs no FEniCSx.
"""

import typer

from oedtoolkit.cli.check import check
from oedtoolkit.cli.compare import compare
from oedtoolkit.cli.design import design
from oedtoolkit.cli.evaluate import evaluate
from oedtoolkit.cli.infer import infer
from oedtoolkit.cli.simulate import simulate
from oedtoolkit.cli.train import train
from oedtoolkit.cli.verify import verify

app = typer.Typer(
    help="Where to put sensors for a Bayesian inverse problem governed by a PDE.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for command in (design, evaluate, verify, check, infer, simulate, train, compare):
    app.command()(command)


def main() -> None:
    """Run the command line."""
    app(prog_name="oed")
