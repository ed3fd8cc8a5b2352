"""Raises alerts, to the log and to the sinks that ask for them."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from rigray.journal.audit import OK, AuditEntry
from rigray.journal.events import DeadLetter
from rigray.runtime.extension import Extension
from rigray.runtime.hosts import LocalHost
from rigray.spec.messages import REFUSAL, TOOL
from rigray.spec.values import Value, digest, encode

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler

ALERT_TYPE = "rigray.alert."
KINDS = ("tool_failing", "call_refused", "dead_letter", "rollout_aborted")
FAILURES_IN_A_ROW = 3
QUIET_S = 60.0
"""For so long after an alert, others of its kind and subject are only counted."""
_NOT_THE_TOOLS_FAULT = ("tool_bad_arguments", "budget_exceeded", "stopped")

log = logging.getLogger("rigray.alerts")


class Alerts(Extension):
    """An alert is committed to the outbox together with its cause."""

    publish: Callable[[str, str, Value, str | None], None] | None = None
    """Hands an event, by its id, type, data and run, to the sinks."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self.counts = dict.fromkeys(KINDS, 0)
        self._streaks: Counter[str] = Counter()
        self._held_back: dict[tuple[str, str], tuple[int, str, str | None]] = {}
        """For each kind and subject that is quiet, how many more there were, and the last one's message and run."""

    def consider(self, entry: AuditEntry) -> None:
        """Raise the alert that an entry of the audit trail calls for, if any. The entry is masked already."""
        if entry.kind == TOOL and entry.outcome == OK:
            self._streaks.pop(entry.target, None)
        elif entry.kind == TOOL and entry.outcome not in _NOT_THE_TOOLS_FAULT:
            self._streaks[entry.target] += 1
            if (streak := self._streaks[entry.target]) >= FAILURES_IN_A_ROW:
                self._raise("tool_failing", entry.target, f"{streak} failures in a row: {entry.detail}", entry.run)
        elif entry.kind == REFUSAL and entry.outcome != "tool_not_approved":
            self._raise("call_refused", entry.who, entry.detail, entry.run)
        elif entry.kind == "edit":
            for node in re.findall(r"\babort ([\w.-]+)", entry.target):
                why = f": {entry.detail}" if entry.detail else ""
                self._send("rollout_aborted", node, f"aborted by {entry.who}{why}", None, 1)
                self.counts["rollout_aborted"] += 1

    def dead_letter(self, letter: DeadLetter) -> None:
        """Raise the alert about a dead letter, which is masked already."""
        subject = f"{letter.kind} {letter.source}".strip()
        if letter.type.startswith(ALERT_TYPE):  # another alert would go the same way
            self.counts["dead_letter"] += 1
            self._log(f"an alert could not be delivered, and is dead letter {letter.id}: {letter.cause}")
        else:
            self._raise("dead_letter", subject, f"{letter.cause} (rigray dlq show {letter.id})", letter.run_id)

    def _raise(self, kind: str, subject: str, message: str, run: str | None) -> None:
        self.counts[kind] += 1
        if held := self._held_back.get((kind, subject)):
            self._held_back[kind, subject] = (held[0] + 1, message, run)
        else:
            self._send(kind, subject, message, run, 1)
            self._be_quiet(kind, subject)

    def _be_quiet(self, kind: str, subject: str) -> None:
        self._held_back[kind, subject] = (0, "", None)
        self._engine.at(self._engine.now + QUIET_S, self._quiet_over, kind, subject)

    def _quiet_over(self, kind: str, subject: str) -> None:
        count, message, run = self._held_back.pop((kind, subject))
        if count:
            self._send(kind, subject, message, run, count)
            self._be_quiet(kind, subject)

    def _log(self, text: str) -> None:
        line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in f"{self._scheduler.name}: {text}")
        log.warning("%s", line)
        if not isinstance(self._scheduler.host, LocalHost):  # an actor's log is a file that nobody watches
            self._scheduler.followers.warn(line)

    def _send(self, kind: str, subject: str, message: str, run: str | None, count: int) -> None:
        name = self._scheduler.name
        more = (f" (run {run})" if run else "") + (f" ({count} times in {QUIET_S:g} s)" if count > 1 else "")
        self._log(f"alert {kind}: {subject}: {message}{more}")
        if self.publish:
            data = {"kind": kind, "deployment": name, "subject": subject, "message": message, "count": count}
            id = digest([name, kind, subject, self._engine.now], 32)
            self.publish(id, ALERT_TYPE + kind, encode({**data, "run_id": run}), run)
