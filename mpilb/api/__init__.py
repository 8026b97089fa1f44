"""What jobs are written with."""

from mpilb.api.job import Job, Result
from mpilb.api.options import Options
from mpilb.api.stream import Broadcast, Partitioned, Stream
from mpilb.channels.inputs import Partition
from mpilb.formats.files import Paths
from mpilb.formats.lines import Lines
from mpilb.formats.source import Source
from mpilb.formats.tables import Tables
from mpilb.formats.words import Words
from mpilb.launch.cluster import Cluster
from mpilb.operators.aggregate import Count, Max, Min, Sum
from mpilb.unit import Unit, current_unit

__all__ = [
    "Broadcast",
    "Cluster",
    "Count",
    "Job",
    "Lines",
    "Max",
    "Min",
    "Options",
    "Partition",
    "Partitioned",
    "Paths",
    "Result",
    "Source",
    "Stream",
    "Sum",
    "Tables",
    "Unit",
    "Words",
    "current_unit",
]
