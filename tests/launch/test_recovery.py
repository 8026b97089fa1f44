"""Each way of losing a rank or a run, at a moment that the test chooses."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mpilb import Cluster, InputError, Job, JobError, Source, StoppedError, current_unit
from mpilb.display import Display

from support import plain_mpiexec, require, start, wait_until, write_baskets

SPLITS = 12


def numbers(on_split=lambda number: None):
    class Numbers(Source):
        def splits(self, workers):
            return [(number, 1) for number in range(SPLITS)]

        def read(self, split):
            on_split(split)
            time.sleep(0.05)
            yield pa.record_batch({"n": range(split * 20_000, (split + 1) * 20_000)})

    return Numbers()


def shuffled(source, on_partition=lambda number: None, **options):
    def copy(partition):
        on_partition(partition.index)
        time.sleep(0.05)
        yield from partition

    job = Job(partitions=SPLITS, **options)
    return job.run(job.read(source).shuffle("n").process(copy).named("copy"))


def is_exact(path):
    return sorted(pq.read_table(path)["n"].to_pylist()) == list(range(SPLITS * 20_000))


def once(mark, number, action):
    def act(current):
        if current == number and not mark.exists():
            mark.touch()
            action()

    return act


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_job_goes_on_without_a_worker_and_reruns_only_its_share(tmp_path, number):
    harm = once(tmp_path / "mark", 4, lambda: os.kill(os.getpid(), number))
    with Cluster(3, scratch=tmp_path / "{rank}") as cluster:
        summary = shuffled(numbers(), harm, cluster=cluster, output=tmp_path / "out.parquet")
        assert is_exact(tmp_path / "out.parquet")
        assert (summary["workers_lost"], summary["restarts"]) == (1, 0)
        assert summary["units_rerun"] < SPLITS
        again = shuffled(numbers(), cluster=cluster, output=tmp_path / "again/")
    assert (again["workers_lost"], len(again["workers"])) == (0, 3)
    assert not list(tmp_path.glob("*/mpilb-*"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_the_launcher_goes_on_from_the_journal_without_rank_0(tmp_path, number):
    def harm_master():
        for rank in psutil.Process().parent().children():
            if rank.environ()["OMPI_COMM_WORLD_RANK"] == "0":
                rank.send_signal(number)

    harm = once(tmp_path / "mark", 8, harm_master)
    summary = shuffled(numbers(), harm, workers=2, output=tmp_path / "out/")
    assert is_exact(tmp_path / "out")
    assert summary["restarts"] == 1
    assert summary["units_resumed"] >= SPLITS
    assert sorted(os.listdir(tmp_path)) == ["mark", "out"]


@pytest.mark.parametrize("workers", [1, 4])
def test_a_unit_that_kills_every_worker_ends_the_job_with_its_name(tmp_path, workers):
    def poison(number):
        if number == 3:
            (tmp_path / f"victim-{os.getpid()}").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(JobError, match="unit 3 of stage 'read'"):
        shuffled(numbers(poison), workers=workers, output=tmp_path / "out/")
    # A lone worker is started again, a few times, for as long as other units seem to get done.
    assert len(list(tmp_path.glob("victim-*"))) <= (2 if workers > 1 else 9)
    assert not (tmp_path / "out").exists()


def test_a_worker_whose_disk_is_full_retires(tmp_path):
    require(os.geteuid() == 0, "mounting a small disk needs root")
    (tmp_path / "2").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200k", "none", tmp_path / "2"], check=True)
    try:
        shuffled(numbers(), workers=2, scratch=tmp_path / "{rank}", output=tmp_path / "out/")
        assert is_exact(tmp_path / "out")
        with pytest.raises(JobError, match="No space left"):
            shuffled(numbers(), workers=2, scratch=tmp_path / "2", output=tmp_path / "none/")
    finally:
        subprocess.run(["umount", "--lazy", tmp_path / "2"], check=True)


class StopHalfWay(Display):
    def progress(self, stages):
        if stages[1].done >= 2:
            raise StoppedError("enough")


@pytest.mark.parametrize("scratch_survives", [True, False])
def test_resume_with_other_workers_and_a_damaged_part(clusters, tmp_path, scratch_survives):
    options = {"output": tmp_path / "out/", "scratch": tmp_path / "scratch"}
    with pytest.raises(StoppedError):
        shuffled(numbers(), cluster=clusters[1], display=StopHalfWay(), **options)
    part = min(tmp_path.glob(".out.mpilb/*.part"), key=lambda path: path.stat().st_mtime_ns)
    part.write_bytes(part.read_bytes()[::-1])
    options["scratch"] = tmp_path / ("scratch" if scratch_survives else "other")
    summary = shuffled(numbers(), cluster=clusters[2], resume=True, **options)
    assert is_exact(tmp_path / "out")
    assert summary["units_resumed"] >= SPLITS + 2
    assert (summary["units_rerun"] < SPLITS) == scratch_survives
    assert not os.listdir(options["scratch"])


def test_another_job_is_not_resumed(cluster, tmp_path):
    with pytest.raises(StoppedError):
        shuffled(numbers(), cluster=cluster, display=StopHalfWay(), output=tmp_path / "out/")
    other = numbers(lambda number: current_unit().count("other"))
    with pytest.raises(InputError, match="other options or code"):
        shuffled(other, cluster=cluster, resume=True, output=tmp_path / "out/")
    assert shuffled(other, cluster=cluster, output=tmp_path / "out/")["units_resumed"] == 0


@pytest.mark.parametrize(
    ("number", "ranks"), [(signal.SIGTERM, None), (signal.SIGUSR1, None), (signal.SIGUSR1, 3)]
)
def test_a_signal_stops_a_command_so_that_it_can_be_resumed(tmp_path, number, ranks):
    baskets = write_baskets(tmp_path / "b.dat", [range(24)])
    command = "mine", baskets, "--min-count", 1, "-o", tmp_path / "out", "--summary", tmp_path / "s"
    with start(*command, prefix=plain_mpiexec(ranks) if ranks else ()) as process:
        wait_until(lambda: list(tmp_path.glob(".out.mpilb/*.part")))
        process.send_signal(number)
        assert "--resume" in process.communicate()[1]
    assert process.returncode == 75
    assert not (tmp_path / "out").exists()

    before = baskets.stat()
    baskets.touch()
    with start(*command, "--resume") as process:
        assert "b.dat has changed" in process.communicate()[1]
    assert process.returncode == 2
    os.utime(baskets, ns=(before.st_atime_ns, before.st_mtime_ns))
    with start(*command, "--resume", "--workers", 3, "--memory", "600MB") as process:
        assert process.wait() == 0, process.stderr.read()
    summary = json.loads((tmp_path / "s").read_text())
    assert summary["units_resumed"] > 0
    assert summary["output_rows"] == 2**24 - 1


def test_a_users_own_classes_and_sets_keep_a_jobs_identity():
    code = (
        "from mpilb.api.identity import code_digest\n"
        "class Mine:\n"
        "    words = {'a', 'b', 'c', 'd'}\n"
        "    def again(self): return Mine()\n"
        "print(code_digest([Mine(), lambda row: row in {'x', 'y', 'z'}]))"
    )
    assert len({subprocess.check_output([sys.executable, "-c", code]) for _ in range(2)}) == 1


@pytest.mark.parametrize("victim", [0, 2])
def test_under_a_users_tolerant_mpiexec_status_0_means_a_whole_output(tmp_path, victim):
    baskets = write_baskets(tmp_path / "b.dat", [range(24)])
    prefix = [*plain_mpiexec(3), "--with-ft", "ulfm", "--mca", "async_mpi_finalize", "1"]
    with start("mine", baskets, "--min-count", 1, "-o", tmp_path / "out", prefix=prefix) as process:
        wait_until(lambda: list(tmp_path.glob(".out.mpilb/*.part")))
        for rank in psutil.Process(process.pid).children():
            if rank.environ()["OMPI_COMM_WORLD_RANK"] == str(victim):
                rank.kill()
        process.communicate()
    assert (tmp_path / "out/_SUCCESS").exists() == (victim != 0)
    assert process.returncode != 0 or victim != 0
