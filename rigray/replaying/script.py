"""One case's recorded results, as a replay uses them up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, TypeVar

from rigray.replaying.report import Effect
from rigray.spec.cases import Case, CaseCall, CaseStep

_Taken = TypeVar("_Taken", CaseStep, CaseCall)


class Script:
    """Each result is given out once, so that an effect which is asked for twice is a difference."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.unrecorded: list[Effect] = []
        self.model_calls = 0
        """How many calls have reached a model."""
        self._steps: dict[tuple[str, str], list[CaseStep]] = defaultdict(list)
        self._calls: dict[tuple[str, ...], list[tuple[str, CaseCall]]] = defaultdict(list)
        self._given: dict[Hashable, Any] = {}
        self._used: set[int] = set()
        for step in case.steps:
            self._steps[step.node, step.seen].append(step)
            for call in step.calls:
                self._calls[step.node, call.kind, call.target, call.key].append((step.step, call))

    def step(self, asker: Hashable, place: str, node: str, seen: str) -> CaseStep | None:
        """Take a step of this node that was sent the same. Another attempt of the asker gets the same one."""
        return self._take(asker, place, [(step.step, step) for step in self._steps.get((node, seen), ())])

    def call(self, asker: Hashable, place: str, node: str, kind: str, target: str, key: str) -> CaseCall | None:
        """Take a call that this node made with the same arguments."""
        return self._take(asker, place, self._calls.get((node, kind, target, key), []))

    def _take(self, asker: Hashable, place: str, candidates: list[tuple[str, _Taken]]) -> _Taken | None:
        if asker not in self._given:
            free = [(where, each) for where, each in candidates if id(each) not in self._used]
            if not free:
                return None
            self._given[asker] = next((each for where, each in free if where == place), free[0][1])
            self._used.add(id(self._given[asker]))
        taken: _Taken = self._given[asker]
        return taken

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
