"""Warm clusters, and seeded settings for Hypothesis."""

import pytest
from hypothesis import HealthCheck, settings

from mpilb import Cluster
from mpilb.kernels.cache import compile_once

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_sessionstart():
    compile_once(print)


@pytest.fixture(scope="session")
def cluster():
    with Cluster(2) as two:
        yield two


@pytest.fixture(scope="session")
def clusters(cluster, tmp_path_factory):
    """By number of workers. The five cannot see each other's disks, so they fetch by message."""
    scratch = tmp_path_factory.mktemp("scratch") / "{rank}"
    with Cluster(1) as one, Cluster(5, scratch=scratch) as five:
        yield {1: one, 2: cluster, 5: five}
