"""One case's recorded results, as a replay uses them up."""

from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

from rigray.replaying.report import Effect
from rigray.spec.cases import Case, CaseCall, CaseStep


class Script:
    """Each result is given out once, so that an effect which is asked for twice is a difference."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.unrecorded: list[Effect] = []
        self.model_calls = 0
        """How many calls have reached a model."""
        self._free: dict[tuple[str | None, ...], deque[Any]] = defaultdict(deque)
        """By what a result answers, after its place in the run, or None for any place."""
        self._given: dict[Hashable, Any] = {}
        self._used: set[int] = set()
        for step in case.steps:
            for place in (step.step, None):
                self._free[place, step.node, step.seen].append(step)
                for call in step.calls:
                    self._free[place, step.node, call.kind, call.target, call.key].append(call)

    def step(self, asker: Hashable, place: str, node: str, seen: str) -> CaseStep | None:
        """Take a step of this node that was sent the same. Another attempt of the asker gets the same one."""
        step: CaseStep | None = self._take(asker, place, node, seen)
        return step

    def call(self, asker: Hashable, place: str, node: str, kind: str, target: str, key: str) -> CaseCall | None:
        """Take a call that this node made with the same arguments."""
        call: CaseCall | None = self._take(asker, place, node, kind, target, key)
        return call

    def _take(self, asker: Hashable, place: str, *wanted: str) -> Any:
        for where in (place, None):
            free = self._free.get((where, *wanted))
            while free and asker not in self._given:
                if id(result := free.popleft()) not in self._used:
                    self._given[asker] = result
                    self._used.add(id(result))
        return self._given.get(asker)

    def use_calls_of(self, step: CaseStep) -> None:
        self._used.update(map(id, step.calls))

    def unused_effects(self, running: set[str]) -> list[Effect]:
        """List the recorded effects that nothing has asked for. The nodes in `running` now say that they have none."""
        unused = []
        for step in self.case.steps:
            if step.effect and id(step) not in self._used and step.node not in running:
                if not (step.error and step.error.code == "stopped"):
                    unused.append(Effect("missing", step.step, "node", step.node, step.input))
                continue
            calls = [call for call in step.calls if call.effect and id(call) not in self._used]
            unused += [Effect("missing", step.step, call.kind, call.target, call.input) for call in calls]
        return unused
