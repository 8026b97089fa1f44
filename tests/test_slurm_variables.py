import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpilb import InputError, slurm
from mpilb.memory import MB
from mpilb.slurm import allocated_memory_bytes, parse_cpus


@given(st.lists(st.tuples(st.integers(1, 512), st.integers(1, 9)), min_size=1))
def test_cpus_are_expanded(runs):
    text = ",".join(f"{cpus}(x{nodes})" if nodes > 1 else str(cpus) for cpus, nodes in runs)
    assert parse_cpus(text) == [cpus for cpus, nodes in runs for _ in range(nodes)]


@pytest.mark.parametrize("text", ["", "2(x", "2,,2", "two"])
def test_other_text_is_refused(text):
    with pytest.raises(InputError, match="SLURM_JOB_CPUS_PER_NODE"):
        parse_cpus(text)


def test_one_task_of_an_array_requeues_only_itself(monkeypatch):
    calls = []
    monkeypatch.setattr(slurm, "scontrol", lambda *words: calls.append(words))
    monkeypatch.setenv("SLURM_JOB_ID", "36")
    slurm.requeue()
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "36")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "0")
    slurm.requeue()
    assert calls == [("requeue", "36"), ("requeue", "36_0")]


def test_memory_is_by_node_or_by_cpu(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")  # all of it
    assert allocated_memory_bytes(4) is None
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    assert allocated_memory_bytes(4) == 400 * MB
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "300")
    assert allocated_memory_bytes(4) == 300 * MB
