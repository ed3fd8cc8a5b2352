"""Keeps sensitive values out of what a scheduler shows: errors, questions, printed text and comparisons."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rigray.core.board import Commands
from rigray.core.records import Question
from rigray.core.state import Run
from rigray.journal.events import DeadLetter
from rigray.journal.masking import FIELDS_NOTE, learn_inherited, learn_records, run_masker, sensitive_fields
from rigray.journal.turns import at_once
from rigray.runtime.extension import Extension
from rigray.spec.revision import Revision
from rigray.spec.sensitive import Masker
from rigray.spec.values import decode, encode

if TYPE_CHECKING:
    from rigray.runtime.scheduler import Scheduler


def real_run(run_id: str) -> str:
    """Return the run that a shadow's copy of a step was taken from, or any other run's own id."""
    return run_id.partition("~")[0]


class Masks(Extension):
    """It does nothing until some tool marks a field."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self.fields = set(sensitive_fields(self._journal))
        self._maskers: dict[str, Masker] = {}
        """By root run, for those that have needed one."""
        self._committing: Iterable[Run] = ()

    def serving(self, revision: Revision) -> None:
        tools = (tool for version in revision.versions.values() for tool in version.uses.get("tools", {}).values())
        if new := {name for tool in tools for name in tool.get("sensitive", ())} - self.fields:
            self.fields |= new
            self._maskers.clear()
            self._journal.defer_note(FIELDS_NOTE, sorted(self.fields))

    def observe(self, runs: Iterable[Run]) -> None:
        """Take in the records that are about to be committed."""
        self._committing = runs
        for run in runs if self._maskers else ():
            if (masker := self._maskers.get(self._root(run.id, run))) is not None:
                learn_records(masker, self.fields, run.log)

    def before_commit(self, commands: Commands) -> None:
        for index, question in enumerate(commands.questions if self.fields else ()):
            if isinstance(question, Question):
                commands.questions[index] = replace(question, prompt=self.masker(question.root).text(question.prompt))

    def committed(self, commands: Commands) -> None:
        self._committing = ()
        if self._maskers:
            self._maskers = {root: masker for root, masker in self._maskers.items() if root in self._engine.runs}

    def masker(self, run_id: str | None) -> Masker:
        """Return the masker of a run, which its child runs and shadows share."""
        if not self.fields or run_id is None:
            return Masker()
        root = self._root(run_id)
        if (masker := self._maskers.get(root)) is None:
            masker = self._maskers[root] = run_masker(self._journal, root, self.fields)
            for run in self._committing:
                if real_run(run.header.root or run.id) in (root, real_run(run_id)):
                    masker.learn_encoded(self.fields, run.header.input)
                    learn_records(masker, self.fields, run.log)
                if run.id == root:  # which the journal may not have yet
                    at_once(learn_inherited(masker, self._journal, run.header, self.fields))
        return masker

    def text(self, run_id: str | None, text: str) -> str:
        """Mask credentials, and a run's sensitive values."""
        return self.masker(run_id).text(self._scheduler.scrubber.text(text))

    def difference(self, difference: dict[str, str]) -> dict[str, str]:
        """Mask one of a shadow's differences, whose texts may have been cut short."""
        masker = self.masker(difference["run"])
        for text in difference.values() if self.fields else ():
            with contextlib.suppress(ValueError):
                masker.learn(self.fields, decode(text.encode()))
        return {name: text if name == "run" else masker.excerpt(text) for name, text in difference.items()}

    def letter(self, letter: DeadLetter, body: bytes) -> tuple[DeadLetter, bytes]:
        """Mask a dead letter, by what its run or its own content holds in marked fields."""
        masker = self.masker(letter.run_id)
        with contextlib.suppress(ValueError, RecursionError):  # a refused message may be anything
            masker.learn_encoded(self.fields, body)
        if not masker:
            return letter, body
        if letter.kind == "tool":  # whose name a model may have made up
            letter = replace(letter, source=masker.text(letter.source))
        if letter.kind == "message":
            body = masker.text(body.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        else:
            body = encode(masker.data(decode(body)))
        return replace(
            letter, cause=masker.failure(letter.cause), warnings=list(map(masker.text, letter.warnings))
        ), body

    def _root(self, run_id: str, run: Run | None = None) -> str:
        run_id = real_run(run_id)
        if run := run if run and run.id == run_id else self._engine.runs.get(run_id):
            return run.header.root or run_id
        rows = self._journal.database.query("SELECT root FROM runs WHERE id = ?", [run_id])
        return str(rows[0][0] or run_id) if rows else run_id
