"""`mpilb run JOB.py`: a user's script, whose jobs get the options of the command line."""

import os
import runpy
import sys
import traceback
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from mpilb.cli.command import add_common_options
from mpilb.cli.terminal import Terminal
from mpilb.display import Display
from mpilb.errors import InputError, JobError, MpilbError


class SamplesAndScripts(TyperGroup):
    """Any name that ends in `.py` is a command too."""

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if not cmd_name.endswith(".py"):
            return super().get_command(ctx, cmd_name)
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command(cmd_name, context_settings={"ignore_unknown_options": True})(_script)
        return typer.main.get_command(app)


def _script(
    context: typer.Context,
    arguments: Annotated[list[str] | None, typer.Argument(help="For the script.")] = None,
    **options: Any,
) -> None:
    """Run the script. These options replace those of its jobs, and what follows -- is its own."""
    from mpilb.api.options import IMPOSED

    path = str(context.info_name)
    if not os.path.isfile(path):
        raise InputError(f"there is no script {path}")
    defaults = {parameter.name: parameter.default for parameter in context.command.params}
    given: Any = {name: value for name, value in options.items() if value != defaults[name]}
    sys.argv = [path, *(arguments or ())]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    with Terminal() as terminal:
        display: Display = terminal
        display.preview_rows = None  # A script gets the whole table that it asks for.
        IMPOSED.set(given | {"display": display})
        try:
            runpy.run_path(path, run_name="__main__")
        except MpilbError:
            raise
        except Exception as error:
            raise JobError(f"{path} failed:\n{_from_script(error, path)}") from None


add_common_options(_script, _script)


def _from_script(error: Exception, path: str) -> str:
    """The traceback that `python JOB.py` would show."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != path:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()
