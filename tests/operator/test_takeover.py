"""The takeover's rules, and that they hold in every order of edits, crashes and slow pods."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from projection_operator.takeover import Plan, Revision, plan

SERVING = Revision(standby=False, ready=True, rolled_out=True)
FIT = Revision(standby=True, ready=True, rolled_out=True, fit=True)


def test_the_four_steps():
    assert plan("b", "a", "a", {"a": SERVING}) == Plan("a", "a", building="b")
    assert plan("b", "a", "a", {"a": SERVING, "b": FIT}) == Plan("b", "a", building="b")
    assert plan("b", "b", "a", {"a": SERVING, "b": FIT}) == Plan("b", "b", front_on_standby=True, draining={"a"})
    assert plan("b", "b", "b", {"a": SERVING, "b": FIT}) == Plan("b", "b", draining={"a"})
    assert plan("b", "b", "b", {"a": SERVING, "b": replace(SERVING, rolled_out=False)}).remove == set()
    assert plan("b", "b", "b", {"a": SERVING, "b": SERVING}) == Plan("b", "b", remove={"a"})


@pytest.mark.parametrize("flaw", [{"fit": False}, {"rolled_out": False}, {"standby": False}])
def test_only_a_whole_and_fit_standby_takes_over(flaw):
    assert plan("b", "a", "a", {"a": SERVING, "b": replace(FIT, **flaw)}).record == "a"


def test_an_edit_in_mid_rebuild_drops_the_standby():
    assert plan("c", "a", "a", {"a": SERVING, "b": FIT}) == Plan("a", "a", building="c", remove={"b"})
    assert plan("a", "a", "a", {"a": SERVING, "b": FIT}) == Plan("a", "a", remove={"b"})


def test_an_invalid_spec_neither_promotes_nor_drops_a_standby():
    assert plan(None, "a", "a", {"a": SERVING, "b": FIT}) == Plan("a", "a", draining={"b"})


def test_editing_the_service_or_deleting_the_deployment_does_not_get_round_the_history_check():
    unfit = replace(FIT, fit=False)
    assert plan("b", "a", "b", {"a": SERVING, "b": unfit}) == Plan("a", "a", building="b")
    assert plan("b", "a", "a", {"b": unfit}) == Plan("a", "a", building="b")


def test_a_lost_status_is_recovered_from_the_deployments():
    assert plan("b", None, "a", {"a": SERVING}) == Plan("a", "a", building="b")
    assert plan("b", None, "b", {"a": SERVING, "b": SERVING}) == Plan("b", "b", remove={"a"})


class World:
    """A cluster in which a pass can be cut off after any write, and pods become ready when they please."""

    def __init__(self):
        self.wanted = self.recorded = self.selected = "a"
        self.revisions = {"a": SERVING}

    def pods_settle(self, name):
        if name in self.revisions:
            self.revisions[name] = replace(self.revisions[name], ready=True, rolled_out=True, fit=name == self.wanted)

    def edit(self, wanted):
        self.wanted = wanted
        self.revisions = {name: replace(each, fit=False) for name, each in self.revisions.items()}

    def reconcile(self, writes):
        step = plan(self.wanted, self.recorded, self.selected, self.revisions)
        for write in [
            lambda: setattr(self, "selected", step.front),
            lambda: self._run(step.front, step.front_on_standby),
            lambda: step.building and self._run(step.building, True),
            lambda: [self.revisions.pop(name) for name in step.remove],
            lambda: setattr(self, "recorded", step.record),
        ][:writes]:
            write()
            assert self.revisions[self.selected].ready

    def _run(self, name, standby):
        old = self.revisions.get(name)
        if old is None or old.standby != standby:
            assert standby or name == self.recorded == self.selected
            self.revisions[name] = Revision(standby, ready=bool(old and old.ready))


@settings(max_examples=500, deadline=None)
@given(
    st.lists(
        st.tuples(st.just("edit"), st.sampled_from(["a", "b", "c", None]))
        | st.tuples(st.just("pods_settle"), st.sampled_from("abc"))
        | st.tuples(st.just("reconcile"), st.integers(1, 8)),
        min_size=20,
        max_size=80,
    ),
    st.sampled_from("abc"),
)
def test_the_service_always_has_a_ready_revision_and_the_last_edit_wins(history, last):
    world = World()
    for action, argument in [*history, ("edit", last)]:
        getattr(world, action)(argument)
    for _ in range(6):
        world.reconcile(5)
        for name in "abc":
            world.pods_settle(name)
    assert (world.recorded, world.selected) == (last, last)
    assert {name: each.standby for name, each in world.revisions.items()} == {last: False}
