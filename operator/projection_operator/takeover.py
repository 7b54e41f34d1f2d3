"""Which revision serves, which is built beside it, and which may go. Pure.

A takeover has four steps, and each waits until the one before it can be seen in the cluster:

1. The standby has caught up: record it in the status as the serving revision. This is the commit.
2. Point the Service at it.
3. Roll its pods without `--standby`, so that they take over publishing.
4. Remove the replaced revision.

Nothing is remembered between steps. So an operator that is killed at any point, or a spec that is edited, carries on
from what is there.
"""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Revision:
    """A revision's Deployment, as observed."""

    standby: bool
    ready: bool = False
    """One of its pods is ready."""
    rolled_out: bool = False
    """All its pods are ready and run its latest template."""
    fit: bool = False
    """It runs the spec as it is now, and has just said that it is caught up, answering and free of problems."""


@dataclass(frozen=True)
class Plan:
    record: str | None
    """The serving revision to write to the status. The rest of the plan does not depend on that write."""
    front: str | None
    """The revision that the Service selects."""
    front_on_standby: bool = False
    building: str | None = None
    """The revision to run on standby beside it."""
    draining: frozenset[str] = frozenset()
    """Replaced revisions that are left as they are for now."""
    remove: frozenset[str] = frozenset()


def plan(wanted: str | None, recorded: str | None, selected: str | None, revisions: Mapping[str, Revision]) -> Plan:
    """`wanted` is None while the spec is invalid. `selected` is what the Service selects now."""
    active = sorted(name for name, revision in revisions.items() if not revision.standby)
    # A first revision that has never been ready has no clients to protect, and is simply replaced.
    answering = sorted((name for name in active if revisions[name].ready), key=lambda name: name != selected)
    serving = recorded or next(iter(answering), None)
    front = serving or wanted or next(iter(active), None)
    if front is None:
        return Plan(None, None)

    building = wanted if wanted != front else None
    observed = revisions.get(front, Revision(standby=False))
    taken_over = selected == front and not observed.standby and observed.rolled_out

    def may_go(name: str) -> bool:
        if serving is None:
            return True
        return wanted is not None and name != selected if revisions[name].standby else taken_over

    others = revisions.keys() - {front, building}
    remove = frozenset(filter(may_go, others))
    candidate = revisions.get(building) if building else None
    succeeds = candidate is not None and candidate.standby and candidate.rolled_out and candidate.fit
    return Plan(
        record=building if succeeds else serving,
        front=front,
        front_on_standby=observed.standby and selected != front,
        building=building,
        draining=frozenset(others - remove),
        remove=remove,
    )
