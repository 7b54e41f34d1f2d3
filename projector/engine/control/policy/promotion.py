"""When a revision counts as caught up, and when it may become the serving one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from msgspec.structs import replace

from projector.engine.control.metadata import SERVING, Revision, Serving

_REPLACED_REMEMBERED = 32
_LEVEL_MILLIS = 1000
_CLOSE_BEHIND_MILLIS = 5000
_ENOUGH_ROUNDS = 3
_PACE_MILLIS = 15_000


@dataclass(frozen=True)
class LagSample:
    at: int
    applied: int
    """The sum of the offsets that every shard has reached."""
    lag: int


def is_close_behind(began: LagSample, ended: LagSample, commit_interval: int, stages: Sequence[int] = ()) -> bool:
    """Judges a round, which takes the sources' end offsets and ends when every shard has passed them.

    More records arrive meanwhile, so a round's length is how far the shards trail. A few seconds will do only if they
    are not falling further behind.

    With an exchange, a round goes on to wait for messages and passes, and `stages` are the times when each of its waits
    ended. Each takes a commit or more even without a backlog, so the longest counts, and not their sum.
    """
    longest = max(end - start for start, end in pairwise([began.at, *stages, ended.at]))
    trails_by = longest - 2 * commit_interval
    return not ended.lag or trails_by < (_CLOSE_BEHIND_MILLIS if ended.lag <= began.lag else _LEVEL_MILLIS)


def has_tried_enough(rounds: int) -> bool:
    """Whether a revision that is not close behind counts as caught up anyway, provided that no other is well ahead."""
    return rounds >= _ENOUGH_ROUNDS


def allowed_trail(lags: Sequence[int], commit_interval: int) -> int:
    """How many milliseconds a rebuild that has tried enough may trail the serving revision, and still take over.

    Slow commits or a chain of lookups can keep both revisions many seconds behind sources that they keep pace with. The
    rebuild may then never be the one that is further on. `lags` are its lags at the end of each round. If the last is
    the highest, it may be falling behind, and must not trail at all.
    """
    *earlier, last = lags
    return _CLOSE_BEHIND_MILLIS + 2 * commit_interval if last <= max(earlier) else 0


def may_judge_pace(earlier: LagSample, now: int, commit_interval: int) -> bool:
    """Whether enough time has passed that neither a burst nor the gathering of a batch explains a rise in lag."""
    return now - earlier.at >= _PACE_MILLIS + 2 * commit_interval


def is_losing_ground(earlier: LagSample, later: LagSample) -> bool:
    """A rebuild that has not moved at all is restoring, or has a problem of its own to report."""
    return later.applied > earlier.applied and later.lag >= earlier.lag > 0


def is_verified(revision: Revision, serving: Serving, standby: bool) -> bool:
    """Whether a standby has already checked this revision's history against the one that serves now.

    The pods that replace the standby rely on that. A standby always checks for itself.
    """
    return not standby and revision.verified_against == serving.at


def is_returning(revision: Revision, serving: Serving, standby: bool) -> bool:
    """Whether this revision was replaced, and no standby has been started for it since.

    Its process may then be an old pod that is still draining, which must not take the work back from its successor.
    """
    return not standby and not is_verified(revision, serving, standby) and revision.name in serving.replaced


def built(revision: Revision) -> Revision:
    return replace(revision, built=True) if revision.built is False else revision


def verified(revision: Revision, serving: Serving) -> Revision:
    return replace(revision, verified_against=serving.at)


def promoted(name: str, serving: Serving, now: int) -> Serving:
    """The serving record once this revision has replaced the one in `serving`."""
    replaced = [serving.revision, *(other for other in serving.replaced if other != name)][:_REPLACED_REMEMBERED]
    return Serving(SERVING.version, name, replaced, max(now, serving.at + 1))
