"""Put the commands together, and turn failures into one message and an exit status."""

import gc
import signal
import sys
from importlib.metadata import entry_points
from typing import Annotated

import typer

from mpilb import __version__
from mpilb.cli import dfs
from mpilb.cli.simulate import simulate
from mpilb.errors import MpilbError, StoppedError
from mpilb.launch.environment import launched_as, start_quickly

_GROUPS = {
    "generate": ("mpilb.generators", "Make synthetic input."),
    "run": ("mpilb.samples", "Run a sample job."),
}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mpilb {__version__}")
        raise typer.Exit


def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Data jobs on MPI clusters that keep every worker busy."""


def build_app() -> typer.Typer:
    installed = entry_points()

    def group(name: str, description: str | None) -> typer.Typer:
        app = typer.Typer(
            help=description,
            no_args_is_help=True,
            add_completion=False,
            rich_markup_mode=None,
            pretty_exceptions_enable=False,
            context_settings={"help_option_names": ["-h", "--help"]},
        )
        for entry in installed.select(group=name):
            app.command(entry.name)(entry.load())
        return app

    app = group("mpilb.commands", None)
    app.callback()(_root)
    app.command()(simulate)
    app.add_typer(dfs.app, name="dfs")
    for command, (name, description) in _GROUPS.items():
        app.add_typer(group(name, description), name=command)
    return app


def _stop(number: int, _frame: object) -> None:
    """For SIGTERM, and for SIGUSR1, by which Slurm warns of the wall-time limit."""
    for later in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(later, signal.SIG_IGN)
    raise StoppedError(f"stopped by {signal.Signals(number).name}")


def main() -> None:
    start_quickly()
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, _stop)
    try:
        if launched_as():
            # Only rank 0 comes back to read the options, so any complaint is printed once.
            from mpilb.launch.world import join_world

            join_world()
        build_app()(prog_name="mpilb")
    except MpilbError as error:
        advice = ". Add --resume to go on." if isinstance(error, StoppedError) else ""
        print(f"mpilb: {error}{advice}", file=sys.stderr)
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # A last collection would only delay the exit.
