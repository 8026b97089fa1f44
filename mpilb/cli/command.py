"""Give a job's command the options that every job has."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

from typer import Argument, Option

from mpilb.cli.terminal import Terminal
from mpilb.launch.environment import start_quickly

Inputs = Annotated[
    list[str], Argument(metavar="INPUT...", help="Files, folders or globs, compressed or not.")
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Of text that is not UTF-8.")]
StoreOption = Annotated[
    str | None,
    Option(
        "--store", metavar="DIR", help="The store that dfs: paths are in. Default: MPILB_STORE."
    ),
]
Workers = Annotated[int | None, Option("--workers", metavar="N", help="Default: one a core.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]
BalanceOption = Annotated[
    Literal["dynamic", "paper", "static"], Option(help="How work moves between workers.")
]
SummaryOption = Annotated[
    str | None, Option(metavar="FILE.json", help="Write the figures of the run.")
]
ReportOption = Annotated[str | None, Option(metavar="FILE.html", help="Write the run in pictures.")]
TraceOption = Annotated[
    str | None, Option(metavar="FILE.json", help="Write every unit's times, for `mpilb simulate`.")
]


def _common_options(
    *,
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="One file, in the format of its suffix, or FOLDER/ for parts. "
            "Without it, the first rows are shown.",
        ),
    ] = None,
    format: Annotated[str | None, Option(metavar="NAME", help="The format of the parts.")] = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="Each worker's whole memory, such as 512MB.")
    ] = None,
    scratch: Annotated[
        str | None, Option(metavar="DIR", help="Where data goes between stages.")
    ] = None,
    partitions: Annotated[
        int | None, Option(metavar="N", help="Default: from the data and the memory.")
    ] = None,
    balance: BalanceOption = "dynamic",
    summary: SummaryOption = None,
    report: ReportOption = None,
    trace: TraceOption = None,
    store: StoreOption = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from where the same command was stopped.")
    ] = False,
) -> None:
    """Only the signature matters."""


def job_command(function: Callable[..., Any]) -> Callable[..., None]:
    """Make a command of a function that passes its `**options` to a job and returns the result.

    The ranks start before the function is called, so it should import what is heavy itself.
    """

    @functools.wraps(function)
    def command(*, workers: int | None, **arguments: Any) -> None:
        start_quickly(own_code_only=True)
        from mpilb.launch.cluster import Cluster

        with Cluster(workers) as cluster, Terminal() as terminal:
            result = function(**arguments, cluster=cluster, display=terminal)
            terminal.show(result, arguments["output"])

    add_common_options(command, function)
    return command


def add_common_options(command: Callable[..., None], function: Callable[..., Any]) -> None:
    """Give the command the function's parameters, with those options for its `**options`."""
    own = inspect.signature(function).parameters.values()
    parameters = [
        *(parameter for parameter in own if parameter.kind is not parameter.VAR_KEYWORD),
        *inspect.signature(_common_options).parameters.values(),
    ]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
