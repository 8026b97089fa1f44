"""The mining commands."""

from typing import Annotated, Any

from typer import Option

from mpilb import jobs
from mpilb.cli.command import Encoding, Inputs, job_command


@job_command
def mine(
    inputs: Inputs,
    min_support: Annotated[
        str | None, Option(metavar="SHARE", help="Of all baskets, such as 0.01 or 1%.")
    ] = None,
    min_count: Annotated[int | None, Option(metavar="N", help="Or a number of baskets.")] = None,
    max_length: Annotated[int | None, Option(metavar="N", help="The most items in a set.")] = None,
    header: Annotated[bool, Option("--header", help="Skip each file's first line.")] = False,
    delimiter: Annotated[
        str | None,
        Option(metavar="CHAR", help="Default: a comma in .csv, a tab in .tsv, else white space."),
    ] = None,
    encoding: Encoding = None,
    **options: Any,
) -> Any:
    """Find the sets of items that occur together in many baskets."""
    return jobs.mine(
        inputs,
        min_support=min_support,
        min_count=min_count,
        max_length=max_length,
        header=header,
        delimiter=delimiter,
        encoding=encoding,
        **options,
    )


@job_command
def generate_baskets(
    baskets: Annotated[int, Option(metavar="N", help="How many baskets.")] = 100_000,
    items: Annotated[int, Option(metavar="N", help="How many items there are.")] = 100_000,
    length: Annotated[float, Option(metavar="X", help="The mean length of a basket.")] = 10,
    patterns: Annotated[int, Option(metavar="N", help="How many sets tend to recur.")] = 10_000,
    pattern_length: Annotated[float, Option(metavar="X", help="Their mean length.")] = 4,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same bytes.")] = 0,
    **options: Any,
) -> Any:
    """Make baskets, one a line, by the IBM Quest method."""
    return jobs.generate_baskets(
        baskets,
        items=items,
        length=length,
        patterns=patterns,
        pattern_length=pattern_length,
        seed=seed,
        **options,
    )
