"""The `repro` command. Commands import what they need when they run, so that `--help` does not import PyTorch."""

import atexit
import gc
import logging
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from repro.cli import (
    bench_commands,
    data_commands,
    model_commands,
    scoring_commands,
    submission_commands,
    sweep_commands,
)
from repro.errors import ReproError
from repro.models.custom_blocks import import_block_file

app = typer.Typer(
    help="Replicate DGF-YOLO and SMFF-YOLO, and use them on your own images.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
COMMANDS = (
    *(sweep_commands.plan, sweep_commands.tables, sweep_commands.weights),
    *(sweep_commands.book, sweep_commands.publish, sweep_commands.measure),
    *(
        model_commands.info,
        model_commands.train,
        model_commands.val,
        model_commands.predict,
        model_commands.track,
        model_commands.export,
    ),
    *(scoring_commands.score, submission_commands.submission, scoring_commands.levels, bench_commands.bench),
)
for command in COMMANDS:
    app.command()(command)
app.add_typer(data_commands.app, name="data")


def print_version(requested: bool) -> None:
    if requested:
        typer.echo(f"repro {version('repro')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
    blocks: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.py", help="Run this file first, to register its blocks.")
    ] = None,
) -> None:
    for path in blocks or ():
        import_block_file(path)


def main() -> None:
    atexit.register(gc.freeze)  # the final collection would traverse all of PyTorch's objects
    logging.basicConfig(format="%(message)s")
    logging.getLogger("repro").setLevel(logging.INFO)
    try:
        app()
    except (ReproError, OSError) as error:
        sys.exit(f"repro: {error}")
