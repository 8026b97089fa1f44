import pytest

from simulation import simulate_jobs


@pytest.mark.parametrize("first_seed", range(0, 500, 100))
def test_every_row_arrives_once_whatever_happens(first_seed):
    for seed in range(first_seed, first_seed + 100):
        try:
            simulate_jobs(seed)
        except Exception as error:
            error.add_note(f"Repeat it with: python tests/simulation.py {seed} {seed + 1}")
            raise
