"""The mining commands."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

from typer import Option

from mpilb import jobs
from mpilb.cli.command import Encoding, Inputs, job_command


def _repeated(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=f"{text} Can be repeated.")


MinSupport = Annotated[
    str | None, Option(metavar="SHARE", help="Of all baskets, such as 0.01 or 1%.")
]
MinCount = Annotated[int | None, Option(metavar="N", help="Or a number of baskets.")]
Exclude = Annotated[list[str] | None, _repeated("ITEM", "Take this item out of the data.")]


def _layout_options(
    *,
    layout: Annotated[
        Literal["baskets", "long", "one-hot", "table"] | None,
        Option(help="Default: long with --basket, else one basket a line or a column of lists."),
    ] = None,
    basket: Annotated[list[str] | None, _repeated("COL", "The column of a basket's key.")] = None,
    item: Annotated[list[str] | None, _repeated("COL", "The column of the items.")] = None,
    ignore: Annotated[list[str] | None, _repeated("COL", "A column that holds no items.")] = None,
    where: Annotated[
        list[str] | None, _repeated("TEST", "Keep only such rows, as in 'Quantity > 0'.")
    ] = None,
    header: Annotated[
        bool | None,
        Option(
            "--header/--no-header", help="Default: a table has one, and basket lines have none."
        ),
    ] = None,
    skip_lines: Annotated[
        int | None, Option(metavar="N", help="Skip each text file's first lines, such as a title.")
    ] = None,
    delimiter: Annotated[
        str | None,
        Option(
            metavar="CHAR",
            help="Default: a tab in .tsv, a comma in .csv and in tables, else white space.",
        ),
    ] = None,
    encoding: Encoding = None,
) -> None:
    """Only the signature matters."""


def _mining_command(function: Callable[..., Any]) -> Callable[..., None]:
    """Its `**options` also say how the input is laid out."""
    *own, rest = inspect.signature(function).parameters.values()
    layout = inspect.signature(_layout_options).parameters.values()
    function.__signature__ = inspect.Signature([*own, *layout, rest])  # type: ignore[attr-defined]
    return job_command(function)


@_mining_command
def mine(
    inputs: Inputs,
    min_support: MinSupport = None,
    min_count: MinCount = None,
    kind: Annotated[
        Literal["frequent", "closed", "maximal"] | None,
        Option(
            help="Closed: no superset is as common. Maximal: none is frequent. Default: frequent."
        ),
    ] = None,
    top_k: Annotated[
        int | None, Option(metavar="K", help="Give each item its K commonest closed sets.")
    ] = None,
    min_length: Annotated[
        int | None, Option(metavar="N", help="The fewest items in a set.")
    ] = None,
    max_length: Annotated[int | None, Option(metavar="N", help="The most items in a set.")] = None,
    include: Annotated[list[str] | None, _repeated("ITEM", "Only sets with this item.")] = None,
    exclude: Exclude = None,
    **options: Any,
) -> Any:
    """Find the sets of items that occur together in many baskets."""
    return jobs.mine(
        inputs,
        min_support=min_support,
        min_count=min_count,
        kind=kind,
        top_k=top_k,
        min_length=min_length,
        max_length=max_length,
        include=include,
        exclude=exclude,
        **options,
    )


@_mining_command
def rules(
    inputs: Inputs,
    min_support: MinSupport = None,
    min_count: MinCount = None,
    min_confidence: Annotated[
        str | None, Option(metavar="SHARE", help="Of the antecedent's baskets, such as 0.5 or 50%.")
    ] = None,
    min_lift: Annotated[
        str | None, Option(metavar="X", help="The least lift, such as 1.5.")
    ] = None,
    max_length: Annotated[
        int | None, Option(metavar="N", help="The most items on both sides together.")
    ] = None,
    max_consequent: Annotated[int, Option(metavar="N", help="The most items in a consequent.")] = 1,
    consequent: Annotated[
        list[str] | None, _repeated("ITEM", "Only such items in a consequent.")
    ] = None,
    exclude: Exclude = None,
    **options: Any,
) -> Any:
    """Find rules: baskets that hold these items tend to hold those."""
    return jobs.rules(
        inputs,
        min_support=min_support,
        min_count=min_count,
        min_confidence=min_confidence,
        min_lift=min_lift,
        max_length=max_length,
        max_consequent=max_consequent,
        consequent=consequent,
        exclude=exclude,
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
