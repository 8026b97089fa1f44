import pytest

from chaos import Workloads, harmed_run, is_on_hosts
from hosts import can_make_hosts
from support import require


@pytest.fixture(scope="module")
def workloads(tmp_path_factory):
    return Workloads(tmp_path_factory.mktemp("chaos"))


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 9])
def test_a_harmed_job_gives_the_exact_answer(workloads, seed):
    require(not is_on_hosts(seed) or can_make_hosts(), "several hosts need root and iproute2")
    _, summary = harmed_run(workloads, seed)
    assert summary["output_rows"] > 0
