"""Grades verdicts against what was planted.

A plant has `start_ns` and `end_ns`, and may have:
  client     the connection whose request did it; those that waited must be `behind` that request.
             Without it, the program's own work or sleep is no request's, and `behind` must be null
  operation  that request's, where its connection has others at once
  shared     true if several requests did it, so that `behind` may be any that was under way
  alone      true if it delays no other request
  ready_ns   until then, the planting itself takes a CPU, so no request is a victim
  until_ns   it may have lasted until then
  holder     the thread that held the lock
  held_by    the connection whose request held the lock, where no one thread did
  only_longest  true if it delays only the request that lasts all through it
  holder_did the cause of that thread's own time
  bystander  a thread that was slow for reasons of its own

A victim is a request to the loaded port that spent two thirds of its time inside a plant, and
longer there than both 2 ms and three usual requests. Its verdict is one of:
  right   it names the root, or a lock's holder that the root held up
  vague   true, but short of the root; or unknown
  missed  it is no spike
  wrong   it names something else
Any other spike is wrong if it names the root while nothing was planted, has a cause that cannot
arise here, or links to a message that was not under way at the time.

The first finding must name the root and any holder, and have nine in ten of the right verdicts.
"""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple, Optional

from harness import Json
from incidents.stage import Stage

LATE_NS = 2_000_000
DRAIN_NS = 10_000_000  # a queue can outlast its blocker by so much
SYMPTOMS = ("unknown", "app_backlog", "upstream")
# No machine has these unless a scenario brings them about.
RARE = ("memory_pressure", "throttled", "retransmit", "qdisc")


@dataclass(frozen=True)
class Root:
    cause: str
    reason: Optional[str] = None
    name: str = ""  # a pattern that the culprit, a frame or the holder must match
    rivals: str = ""  # one for names that would mislead
    is_everyday: bool = False  # it can delay a request when nothing is planted

    def is_like(self, blame: Json) -> bool:
        """Nothing in it is false."""
        return (blame.get("cause") == self.cause
                and (not self.reason or blame.get("reason") in (None, self.reason))
                and not (self.rivals and re.search(self.rivals, names_in(blame))))

    def past_lock(self, blame: Json) -> Json:
        """What the holder did, unless the lock itself is the root."""
        is_past = self.reason != "lock" and blame.get("reason") == "lock" and blame.get("holder")
        return dict(blame["holder"]) if is_past and blame["holder"]["cause"] != "unknown" else blame

    def is_named(self, blame: Json) -> bool:
        return (self.is_like(blame) and self.reason in (None, blame.get("reason"))
                and bool(re.search(self.name, names_in(blame))))


@dataclass(frozen=True)
class Incident:
    name: str
    title: str
    play: Callable[[Stage], None]
    root: Optional[Root]  # None for a healthy run
    target: float = 0.95
    late_ns: int = LATE_NS


class Grade(NamedTuple):
    word: str
    why: str
    message: Json


@dataclass
class Score:
    victims: list[Grade] = field(default_factory=list)
    others: list[Grade] = field(default_factory=list)  # the other spikes: "wrong" or "other"
    first_finding: Json = field(default_factory=dict)
    is_first: bool = False
    unseen: int = 0  # requests that were sent, and are not in the trace

    @property
    def counts(self) -> Counter[str]:
        return Counter(grade.word for grade in self.victims)

    @property
    def wrong_share(self) -> float:
        """Other spikes, which can hardly be graded, must not thin out the victims' share."""
        return max(sum(grade.word == "wrong" for grade in grades) / max(len(grades), 1)
                   for grades in (self.victims, self.victims + self.others))


def names_in(blame: Json) -> str:
    return " < ".join(filter(None, [blame.get("culprit"), *(blame.get("stack") or []),
                                    (blame.get("holder") or {}).get("comm")]))


def span_of(item: Json) -> tuple[int, int]:
    return item["start_ns"], item.get("end_ns") or item["start_ns"] + (item["total_ns"] or 0)


def overlap(one: Json, other: Json) -> int:
    starts, ends = zip(span_of(one), span_of(other))
    return int(min(ends) - max(starts))


def is_planter(message: Json, plant: Json) -> bool:
    """True also if the plant is no request's."""
    return all(plant.get(fact, message[field]) == message[field]
               for fact, field in (("client", "remote"), ("operation", "operation")))


class Judge:
    def __init__(self, incident: Incident, truth: Json, messages: list[Json]) -> None:
        self.incident, self.truth = incident, truth
        self.numbered = {message["number"]: message for message in messages}
        self.requests = [message for message in messages if message["kind"] == "served"
                         and message["total_ns"] and message["local"].endswith(f":{truth['port']}")]
        first_ns = min((plant["start_ns"] for plant in truth["plants"]), default=0)
        usual = [each["total_ns"] for each in self.requests if each["start_ns"] < first_ns]
        self.late_ns = max(incident.late_ns, 3 * median(usual or [0]))

    def plant_of(self, request: Json) -> Optional[Json]:
        for plant in self.truth["plants"]:
            if (overlap(request, plant) >= max(self.late_ns, request["total_ns"] * 2 / 3)
                    and request["start_ns"] >= plant.get("ready_ns", 0)
                    and (not plant.get("alone") or request["remote"] == plant["client"])
                    and (not plant.get("only_longest")
                         or overlap(request, plant) == plant["end_ns"] - plant["start_ns"])
                    and request["remote"] != plant.get("held_by")
                    and request["tid"] not in (plant.get("holder"), plant.get("bystander"))):
                return dict(plant)
        return None

    def last_tier(self, blame: Json) -> Json:
        """The blame at the end of its chain, with the stack and links of the message there."""
        if not (root := blame.get("root")):
            return blame
        served = self.numbered.get(root["number"], {})
        return {**(served.get("verdict") or {}), **root}

    def false_link(self, message: Json) -> Optional[str]:
        verdict = message["verdict"]
        links = {"behind": verdict.get("behind"),
                 **{name: (verdict.get(name) or {}).get("number") for name in ("holder", "root")}}
        for name, number in links.items():
            if number and (number == message["number"] or number not in self.numbered
                           or overlap(message, self.numbered[number]) < -DRAIN_NS):
                return f"its {name} was not under way at the time"
        return None

    def grade_links(self, message: Json, blame: Json, plant: Json) -> tuple[str, str]:
        if "holder" in plant:
            if not (holder := blame.get("holder")):
                return "vague", "no holder"
            if holder["tid"] != plant["holder"]:
                waited = any(each["tid"] == holder["tid"] and self.plant_of(each) == plant
                             for each in self.requests)
                return ("vague", "the holder only waited too") if waited else ("wrong", "holder")
            if plant.get("holder_did", holder["cause"]) != holder["cause"]:
                return "vague" if holder["cause"] == "unknown" else "wrong", "what the holder did"
        elif "held_by" in plant:
            if not (held := self.numbered.get((blame.get("holder") or {}).get("number"))):
                return "vague", "no holder"
            if held["remote"] != plant["held_by"]:
                return "wrong", "holder"
        elif plant.get("shared"):
            pass
        elif is_planter(message, plant):
            if blame.get("behind") and blame["cause"] in ("app_work", "app_sleep"):
                return "wrong", "behind an innocent message"
        else:
            if not (blocker := self.numbered.get(blame.get("behind"))):
                return "vague", "behind no message"
            if not is_planter(blocker, plant):
                return "wrong", "behind another message"
        return "right", ""

    def grade_victim(self, root: Root, message: Json, plant: Json) -> tuple[str, str]:
        if not (verdict := message["verdict"]):
            return "missed", "no spike"
        if why := self.false_link(message):
            return "wrong", why
        blame = root.past_lock(self.last_tier(verdict))
        if blame.get("reason") == "lock" and root.reason == "disk":
            return "vague", "a lock that is held for the disk"
        if blame["cause"] in SYMPTOMS and blame["cause"] != root.cause:
            return "vague", "a symptom"
        if not root.is_like(blame):
            return "wrong", "another root"
        if "tier" in self.truth and not (blame.get("service") or "").endswith(
                f":{self.truth['tier']}"):
            return "wrong", "another tier"
        if not root.is_named(blame):
            return "vague", "the root has no name"
        return self.grade_links(message, blame, plant)

    def grade_other(self, message: Json) -> tuple[str, str]:
        root, blame = self.incident.root, self.last_tier(message["verdict"])
        if why := self.false_link(message):
            return "wrong", why
        if blame["cause"] in RARE and not (root and root.cause == blame["cause"]):
            return "wrong", "that cannot arise here"
        if root and root.name and not root.is_everyday and root.is_named(blame) and all(
                overlap(message, {**plant, "end_ns": plant.get("until_ns", plant["end_ns"])})
                < -DRAIN_NS for plant in self.truth["plants"]):
            return "wrong", "nothing was planted then"
        return "other", ""

    def is_planted(self, root: Root, finding: Json) -> bool:
        """It names the root, and its example is a message from the time of a plant."""
        example = self.numbered.get(finding.get("example"))
        if not example or all(overlap(example, plant) <= 0 for plant in self.truth["plants"]):
            return False
        holders = {plant.get("holder") for plant in self.truth["plants"]} - {None}
        return (root.is_named(root.past_lock(finding))
                and (not holders or (finding["holder"] or {}).get("tid") in holders))


def score(incident: Incident, truth: Json, messages: list[Json], summary: Json) -> Score:
    judge, result, root = Judge(incident, truth, messages), Score(), incident.root
    result.first_finding = (summary.get("findings") or [{}])[0]
    if root:
        result.victims = [Grade(*judge.grade_victim(root, request, plant), request)
                          for request in judge.requests if (plant := judge.plant_of(request))]
        result.is_first = (judge.is_planted(root, result.first_finding)
                           and result.first_finding["spikes"] >= 0.9 * result.counts["right"])
    result.unseen = max(truth.get("sent", 0) - len(judge.requests), 0)
    graded = {grade.message["number"] for grade in result.victims}
    result.others = [Grade(*judge.grade_other(message), message) for message in messages
                     if message["verdict"] and message["number"] not in graded]
    return result
