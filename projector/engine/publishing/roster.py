"""The ledger's list of forwards and outputs, which says where each began."""

from collections import Counter

from msgspec.structs import replace

from projector.engine.context import Projection, now_millis
from projector.engine.ledger import ROSTER, ROSTER_KEY, Changes, Enrolment, Roster
from projector.language.program import OutputEncoder, Program


def outputs_by_id(program: Program) -> dict[str, OutputEncoder]:
    earlier, outputs = Counter[str](), {}
    for output in program.outputs:
        name = f"{output.spec.topic}:{output.spec.emit}"
        outputs[f"output/{name}:{earlier[name]}"] = output
        earlier[name] += 1
    return outputs


def forward_id(id_: str) -> str:
    return f"forward/{id_}"


def enrol(projection: Projection, roster: Roster | None, starting: bool) -> Changes:
    """What the serving revision changes in the roster. `starting` is true only for a process's first word on it.

    In a rolling change, pods with the old and the new spec run side by side. So a starting process only marks what it
    does not want, and a running one that does want it takes the mark off. One that starts and finds a mark on what it
    wants has been given it back after a removal, and begins afresh.
    """
    wanted: dict[str, str | None] = dict.fromkeys(outputs_by_id(projection.program))
    wanted |= {forward_id(forward.id): forward.source_topic for forward in projection.program.forwards}
    old = roster.enrolled if roster else {}
    new = {id_: replace(one, unwanted=one.unwanted or starting) for id_, one in old.items() if id_ not in wanted}
    for id_, topic in wanted.items():
        if id_ in old and not (starting and old[id_].unwanted):
            new[id_] = replace(old[id_], unwanted=False)
        elif roster and topic and (source := projection.admin.topics([topic]).get(topic)):
            ends = {number: end for (_, number), end in projection.admin.offsets(source.all, "stable").items()}
            new[id_] = Enrolment(now_millis(), source.id, ends)
        else:
            new[id_] = Enrolment(now_millis())
    return {ROSTER_KEY: Roster(ROSTER.version, new)} if roster is None or new != old else {}
