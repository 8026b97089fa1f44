"""What to do for idle workers when no unit is waiting: take back, divide, or back up."""

from mpilb.messages import Divide
from mpilb.scheduler.pace import Pace
from mpilb.scheduler.roster import Attempt, Roster, Worker

DIVIDE_AFTER_S = 0.1
_DIVIDE_PIECE_AFTER_S = 0.03  # It is known to be divisible, and the end of the stage is near.
_ANSWER_S = 0.1  # A unit that can divide does so within this time of being asked.
_LEAST_GAIN = 1.25
_LEAST_SPEED_RATIO = 1.5
_OVERDUE, _LEAST_OVERDUE_S = 4, 2.0


def relieve(roster: Roster, pace: Pace) -> None:
    """Start with the workers that have been on one unit for longest."""
    busy = [worker for worker in roster.usable.values() if worker.attempts]
    busy = sorted(busy, key=lambda worker: -pace.elapsed_s(worker.rank))[: len(roster.idle)]
    fastest_last = sorted(roster.idle.values(), key=lambda worker: pace.speed(worker.rank))
    pieces = 2 + 2 * len(roster.idle) // max(len(busy), 1)
    for worker in busy:
        attempt, *waiting = worker.attempts
        if waiting:
            roster.drop(waiting[0])
        elif fastest_last and _needs_backup(attempt, fastest_last[-1], roster, pace):
            roster.start(attempt.unit, fastest_last.pop()).is_backup = True
        elif _should_divide(attempt, pace):
            attempt.asked_s = pace.now_s
            roster.orders.append((worker.rank, Divide(attempt.id, pieces)))


def _should_divide(attempt: Attempt, pace: Pace) -> bool:
    after_s = _DIVIDE_PIECE_AFTER_S if attempt.unit.is_piece else DIVIDE_AFTER_S
    is_long = pace.elapsed_s(attempt.worker.rank) >= after_s
    return is_long and attempt.asked_s is None and not attempt.is_rerun


def _needs_backup(attempt: Attempt, helper: Worker, roster: Roster, pace: Pace) -> bool:
    """Whether a second attempt, from the start, is likely to finish first."""
    unit, rank = attempt.unit, attempt.worker.rank
    if len(roster.attempts_at(unit)) > 1 or not pace.knows(unit.stage) or unit.is_piece:
        return False
    if unit.is_suspect or not roster.can_start(unit):  # A suspect gets one worker at a time.
        return False
    elapsed_s, usual_s = pace.elapsed_s(rank), pace.seconds(unit.stage, unit.size_bytes, rank)
    helper_s = pace.seconds(unit.stage, unit.size_bytes, helper.rank)
    helper_s += pace.fetch_seconds(unit.size_bytes)
    # A long unit is better divided, if it can be, so it first gets the time to answer.
    is_short = helper_s < DIVIDE_AFTER_S + _ANSWER_S
    unanswered = attempt.asked_s is not None and pace.now_s - attempt.asked_s >= _ANSWER_S
    is_slow = pace.speed(helper.rank) >= _LEAST_SPEED_RATIO * pace.speed(rank)
    loses = is_slow and usual_s - elapsed_s > _LEAST_GAIN * helper_s
    overdue = elapsed_s > max(_OVERDUE * usual_s, _LEAST_OVERDUE_S)
    return (loses or overdue) and (is_short or unanswered or attempt.is_rerun)
