"""The ways in which a job can end badly, each with the exit status of its command."""


class MpilbError(Exception):
    """A failure whose message tells the user all there is to know."""

    exit_status = 1


class InputError(MpilbError):
    """Bad options or bad input. Running the job again would fail again."""

    exit_status = 2


class StoppedError(MpilbError):
    """The job was stopped from outside. `--resume` goes on from its commits."""

    exit_status = 75


class JobError(MpilbError):
    """The job's code raised an exception, or the cluster could not finish the job."""


class ReadBrokenError(JobError):
    """A source that cannot be repeated has broken off, or part of what it gave is lost."""
