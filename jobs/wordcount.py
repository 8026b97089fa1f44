"""Count words: the smallest useful job."""

from typing import Unpack

import pyarrow as pa
import pyarrow.compute as pc

from mpilb.api import Count, Job, Lines, Options, Paths, Result


def split_words(batch: pa.RecordBatch) -> pa.RecordBatch:
    words = pc.utf8_split_whitespace(batch["line"]).flatten()
    return pa.record_batch({"word": words.filter(pc.not_equal(words, ""))})


def wordcount(inputs: Paths, encoding: str | None = None, **options: Unpack[Options]) -> Result:
    job = Job(**options)
    words = job.read(Lines(inputs, encoding=encoding)).map(split_words)
    return job.run(words.aggregate(by="word", count=Count()), strongest=["count"])
