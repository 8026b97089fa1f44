"""Put the commands together, and turn failures into one message and an exit status."""

import gc
import sys
from importlib.metadata import entry_points
from typing import Annotated

import typer
from typer.core import TyperGroup

from mpilb import __version__
from mpilb.cli import batch, dfs, doctor
from mpilb.cli.run import SamplesAndScripts
from mpilb.cli.secrecy import hide_passwords
from mpilb.cli.simulate import simulate
from mpilb.errors import MpilbError, StoppedError
from mpilb.launch.environment import launched_as, start_quickly
from mpilb.launch.signals import stopping_on_signals

_GROUPS = {
    "generate": ("mpilb.generators", "Make synthetic input.", None),
    "run": (
        "mpilb.samples",
        "Run JOB.py, a script of your own, or a sample job.",
        SamplesAndScripts,
    ),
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

    def group(
        name: str, description: str | None, kind: type[TyperGroup] | None = None
    ) -> typer.Typer:
        app = typer.Typer(
            cls=kind,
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
    app.command()(doctor.doctor)
    app.command(context_settings=batch.SETTINGS)(batch.batch)
    for command, settings in _GROUPS.items():
        app.add_typer(group(*settings), name=command)
    return app


def main() -> None:
    start_quickly()
    hide_passwords(sys.argv)
    with stopping_on_signals():
        _run()


def _run() -> None:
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
