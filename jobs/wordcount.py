"""Count words: the smallest useful job."""

from typing import Unpack

from mpilb.api import Count, Job, Options, Paths, Result, Words


def wordcount(inputs: Paths, encoding: str | None = None, **options: Unpack[Options]) -> Result:
    job = Job(**options)
    words = job.read(Words(inputs, encoding=encoding))
    return job.run(words.aggregate(by="word", count=Count()), strongest=["count"])
