"""The commands of the sample jobs."""

from typing import Annotated, Any

from typer import Argument, Option

from mpilb.cli.command import Encoding, Inputs, job_command


@job_command
def wordcount(inputs: Inputs, encoding: Encoding = None, **options: Any) -> Any:
    """Count the words of text files, split at white space."""
    from mpilb.jobs.wordcount import wordcount

    return wordcount(inputs, encoding, **options)


@job_command
def terasort(inputs: Inputs, **options: Any) -> Any:
    """Sort a table by its column `key`."""
    from mpilb.jobs.terasort import terasort

    return terasort(inputs, **options)


@job_command
def teravalidate(
    unsorted: Annotated[str, Argument(metavar="INPUT", help="What terasort read.")],
    result: Annotated[str, Argument(metavar="RESULT", help="What it wrote.")],
    **options: Any,
) -> Any:
    """Check that RESULT holds the records of INPUT, in the order of their keys."""
    from mpilb.jobs.terasort import teravalidate

    return teravalidate(unsorted, result, **options)


@job_command
def generate_records(
    records: Annotated[int, Option(metavar="N", help="How many records.")] = 1_000_000,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same rows.")] = 0,
    **options: Any,
) -> Any:
    """Make random records of 100 bytes for terasort."""
    from mpilb.jobs.terasort import generate_records

    return generate_records(records, seed=seed, **options)
