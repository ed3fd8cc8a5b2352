"""A simulated worker: it speaks the real protocol, one message and one move at a time."""

from collections import deque

from rigray.errors import Failure
from rigray.spec.messages import STOPPED, Alive, Call, Hello, Report, Result, Stop, Work
from rigray.spec.values import NULL, decode, encode
from tests.core import reference


class Attempt:
    def __init__(self, work):
        self.work = work
        self.groups_done = 0
        self.asked = {}
        """Calls that it has sent to the scheduler, and that have no answer."""
        self.allowed = []
        """Once calls whose intent is committed."""
        self.answers = {}
        self.failure = None

    @property
    def is_waiting(self):
        return any(call.kind != "once" for call in self.asked.values())


class Actor:
    def __init__(self, world, id, lane):
        self.world, self.id, self.version = world, id, lane.version
        self.node = world.shape.find(lane.version.node)
        self.attempts = {}
        self.inbox, self.outbox, self.unacknowledged = deque(), deque(), deque()

    def hello(self):
        """Forget what was on the wire, and say again all that may not have been committed."""
        self.inbox.clear()
        self.outbox = deque([*self.unacknowledged, *(c for a in self.attempts.values() for c in a.asked.values())])
        held = [m for m in self.unacknowledged if isinstance(m, Result) and m.failure is not STOPPED]
        claims = [(w.run, w.step, w.attempt) for w in (*(attempt.work for attempt in self.attempts.values()), *held)]
        return Hello(self.id, self.version.id, claims)

    def executing(self):
        stopped = {(message.run, message.step) for message in self.inbox if isinstance(message, Stop)}
        return sum(not attempt.is_waiting and key not in stopped for key, attempt in self.attempts.items())

    def movable(self):
        return [a for a in self.attempts.values() if a.allowed or a.failure or not a.asked]

    def take_message(self):
        message = self.inbox.popleft()
        attempt = self.attempts.get((message.run, message.step))
        if isinstance(message, Work):
            self.attempts[message.run, message.step] = Attempt(message)
        elif isinstance(message, Stop):
            self.outbox.append(Alive())
            if attempt:
                self._end(attempt, NULL, STOPPED)
        elif attempt and (call := attempt.asked.pop(message.call, None)):
            if call.kind == "once" and message.value == NULL and not message.failure:
                attempt.allowed.append(call)
            else:
                attempt.answers[call.call] = message.value
                attempt.failure = attempt.failure or message.failure

    def move(self, attempt):
        work, node = attempt.work, self.node
        if attempt.allowed:
            call = attempt.allowed.pop()
            self.world.effect(work.run, work.step, call.call)
            attempt.answers[call.call] = value = encode(decode(call.value) + 1)
            self._keep(Report(work.run, work.step, work.attempt, call.call, "once", call.target, value))
        elif attempt.failure:
            self._end(attempt, NULL, attempt.failure)
        elif not attempt.answers and self.world.stumbles(work):
            self._end(attempt, NULL, Failure("node_error", "a passing fault"))
        elif attempt.groups_done < len(node.calls):
            self._call(attempt)
        else:
            answers = [decode(attempt.answers[key]) for key in sorted(attempt.answers)]
            try:
                version = int(self.version.config.get("separator", 0))
                self._end(attempt, encode(reference.result(node, version, decode(work.value), answers)), None)
            except reference.Fails:
                self._end(attempt, NULL, Failure("node_error", "a lasting fault"))

    def _call(self, attempt):
        work, groups = attempt.work, self.node.calls
        for position, (kind, target) in enumerate(groups[attempt.groups_done], len(attempt.answers)):
            key, value = f"{position}:{target}", reference.argument(self.node, decode(work.value), position)
            if recorded := (work.recorded or {}).get(key):
                attempt.answers[key] = recorded.value
                attempt.failure = attempt.failure or recorded.failure
                continue
            if kind == "ask":
                value = {"prompt": str(value), "schema": None, "deadline_s": None}
            attempt.asked[key] = Call(work.run, work.step, work.attempt, key, kind, target, encode(value))
            self.outbox.append(attempt.asked[key])
        attempt.groups_done += 1

    def _end(self, attempt, value, failure):
        work = attempt.work
        del self.attempts[work.run, work.step]
        for call in attempt.asked.values():
            if call.kind == "once":
                self._keep(call.never_made())
        self._keep(Result(work.run, work.step, work.attempt, value, failure))

    def _keep(self, message):
        self.unacknowledged.append(message)
        self.outbox.append(message)
