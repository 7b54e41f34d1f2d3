"""Waits until a revision's shards have caught up with the sources, and says so if a rebuild is not getting there."""

from collections.abc import Callable

from projector.engine.consequences import Consequences
from projector.engine.control.history_check import last_checkpoint
from projector.engine.control.metadata import Revision
from projector.engine.control.policy import promotion as policy
from projector.engine.control.policy.overlap import Offsets, furthest, has_reached, within
from projector.engine.control.policy.promotion import LagSample
from projector.engine.control.shard_progress import offsets_applied, wait_for_deadlines
from projector.engine.control.validator import RevisionView
from projector.engine.runtime.context import Projection, now_millis
from projector.engine.runtime.tasks import ATTEMPT, Task
from projector.spec.progress import Problem
from projector.store.checkpoint import Checkpoint

_PACE = "pace"
"""The subject of the problem that a rebuild is too slow."""


def offsets_reached_by(projection: Projection, other: Revision, heartbeat: Callable[[], None]) -> Offsets:
    """How far any shard of another revision has committed, in the partitions that this revision reads too."""
    admin, topics = projection.admin, projection.program.stored_topics
    reached = furthest((last_checkpoint(projection, other, heartbeat, n) for n in range(other.shards)), topics)
    ends = admin.offsets([partition for topic in admin.topics(topics).values() for partition in topic.all], "stable")
    return within(reached, ends)


def wait_until_past(projection: Projection, old: Revision, task: Task) -> None:
    """For a sink whose earlier writers are fenced, and so have published nothing beyond their changelog's end."""
    goal, consequences = offsets_reached_by(projection, old, task.heartbeat), Consequences()
    while True:
        checkpoints = [head.checkpoint for head in projection.shard_heads()]
        if has_reached(checkpoints, goal) and consequences.are_done(checkpoints):
            break
        task.wait(0.1)
    wait_for_deadlines(projection, task)


class CatchUp:
    """It works in rounds. A round takes the sources' end offsets, and ends when the rows reflect all before them."""

    def __init__(self, projection: Projection, view: RevisionView, task: Task, meanwhile: Callable[[], None]) -> None:
        """`meanwhile` is called often during the wait."""
        self._projection, self._view, self._task, self._meanwhile = projection, view, task, meanwhile
        self._partitions = [one for topic in projection.program.stored_topics for one in view.sources[topic].all]
        self._interval = projection.spec.commit_interval

    def run(self, replacing: Revision | None) -> Checkpoint:
        """Returns the first shard's checkpoint. `replacing` is the revision that this one is to take over from."""
        task, lags = self._task, list[int]()
        ends, began = self._sample()
        self._judged = began
        while True:
            checkpoints, stages = self._wait_for(ends, replacing)
            ends, ended = self._sample()
            lags.append(ended.lag)
            if policy.is_close_behind(began, ended, self._interval, stages):
                break
            if policy.has_tried_enough(len(lags)) and (replacing is None or self._keeps_up_with(replacing, lags)):
                break
            began = ended
        task.report(None, _PACE)
        wait_for_deadlines(self._projection, task, self._meanwhile)
        return checkpoints[0]

    def _wait_for(self, ends: Offsets, replacing: Revision | None) -> tuple[list[Checkpoint], list[int]]:
        """Returns the checkpoints, and the times when the stages before the last one ended."""
        task, began, consequences = self._task, now_millis(), Consequences()
        stages: dict[int, int] = {}
        while True:
            self._meanwhile()
            if replacing and policy.may_judge_pace(self._judged, now_millis(), self._interval):
                self._judge_pace(replacing)
            heads = self._projection.shard_heads()
            checkpoints = [head.checkpoint for head in heads]
            applied = self._applied(checkpoints)
            has_passed = all(head.readable for head in heads) and all(applied[one] >= end for one, end in ends.items())
            if has_passed:
                if consequences.are_done(checkpoints):
                    return checkpoints, list(stages.values())
                began = stages.setdefault(consequences.stage, now_millis())
            # Both servers have answered, so an outage is over. Only the history check can clear its own problem.
            if (problem := task.problems.get(ATTEMPT)) and problem.reason != "HistoryIncomplete":
                task.report(None)
            task.wait(0.05 if now_millis() - began < 2000 else 0.2)

    def _judge_pace(self, replacing: Revision) -> None:
        earlier, (_, self._judged) = self._judged, self._sample()
        problem = None
        if policy.is_losing_ground(earlier, self._judged):
            message = (
                f"Revision {self._view.revision.name} reads more slowly than records arrive: its lag went from "
                f"{earlier.lag} to {self._judged.lag} in {round((self._judged.at - earlier.at) / 1000)} s. It does not "
                f"take over from {replacing.name} until it has caught up. Give it more replicas or CPU, or revert the "
                "change."
            )
            problem = Problem("RebuildTooSlow", message)
        self._task.report(problem, _PACE)

    def _keeps_up_with(self, other: Revision, lags: list[int]) -> bool:
        """Whether the shards soon reach the offsets that the other revision has now."""
        goal = offsets_reached_by(self._projection, other, self._task.heartbeat)
        deadline = now_millis() + policy.allowed_trail(lags, self._interval)
        while not has_reached((head.checkpoint for head in self._projection.shard_heads()), goal):
            if now_millis() >= deadline:
                return False
            self._meanwhile()
            self._task.wait(0.2)
        return True

    def _sample(self) -> tuple[Offsets, LagSample]:
        applied = self._applied([head.checkpoint for head in self._projection.shard_heads()])
        ends = self._projection.admin.offsets(self._partitions, "stable")
        lag = sum(max(0, end - applied[partition]) for partition, end in ends.items())
        return ends, LagSample(now_millis(), sum(applied.values()), lag)

    def _applied(self, checkpoints: list[Checkpoint]) -> Offsets:
        sources = self._view.revision.sources
        return {
            (topic, number): min(offsets_applied(checkpoints, (topic, number), sources[topic].start(number)))
            for topic, number in self._partitions
        }
