"""The commands of the sample jobs."""

from typing import Any

from mpilb.cli.command import Encoding, Inputs, job_command


@job_command
def wordcount(inputs: Inputs, encoding: Encoding = None, **options: Any) -> Any:
    """Count the words of text files, split at white space."""
    from mpilb.jobs.wordcount import wordcount

    return wordcount(inputs, encoding, **options)
