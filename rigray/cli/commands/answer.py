"""`rigray answer`: listing and settling what parked runs wait for, whether or not their deployment is running."""

from __future__ import annotations

import argparse
import contextlib
import os
import time
from typing import TYPE_CHECKING, Any, NamedTuple

import rigray
from rigray.cli.inputs import read_input
from rigray.cli.live import add_target_options, connect, is_elsewhere, server_url
from rigray.cli.options import Commands, add_command, add_optional, print_json, prints_to_stderr, show_time, stores
from rigray.cli.terminal import read_answer
from rigray.errors import AlreadyOwned, BadInput, NotFound

if TYPE_CHECKING:
    from rigray.client.deployment import Deployment, Question
    from rigray.spec.revision import Package


class _Stopped(NamedTuple):
    """A deployment of which only the store is left."""

    name: str
    store: str


def register(commands: Commands) -> None:
    parser = add_command(commands, "answer", answer)
    add_optional(parser, "question", "ID", help="without one, the open questions are listed")
    add_optional(parser, "answer", "ANSWER", help="JSON, text, or yes or no")
    given = parser.add_mutually_exclusive_group()
    given.add_argument(
        "--from", dest="answer_file", metavar="FILE", help="read the answer as JSON; - is standard input"
    )
    given.add_argument("--retry", action="store_true", help="make a call again whose outcome is unknown")
    add_target_options(parser)
    parser.add_argument("--store", help="its store, if that is not the default one under .rigray/")
    parser.add_argument("--host", choices=["ray", "local"], default="ray", help="where a stopped deployment goes on")
    parser.add_argument("--file", help="the topology to start a stopped deployment from; by default, the stored one")


def answer(arguments: argparse.Namespace) -> None:
    """List open questions, or answer one. A call whose outcome is unknown is given its result, or retried.

    If the deployment has stopped, it is started from its store until the run has ended, and the output is printed.
    """
    from rigray.cli.attendant import Attendant, Parked, answer_command, describe, has_terminal

    with contextlib.ExitStack() as stack:
        found = _open_questions(arguments, stack)
        if arguments.question is not None and arguments.question not in found:
            raise NotFound(
                f'no question "{arguments.question}" is open: it may have been answered, or its run may have ended. '
                "`rigray answer` lists those that are."
            )
        if arguments.answer is None and arguments.answer_file is None and not arguments.retry:
            listed = [entry for id, entry in found.items() if arguments.question in (None, id)]
            texts = [describe(question, _command(arguments, place.name)) for question, place in listed]
            if arguments.json:
                print_json([question for question, _ in listed])
            else:
                print("\n\n".join(texts) or "no question is open")
            return
        if arguments.question is None:
            raise BadInput("give the question's ID. `rigray answer` lists them.")
        if arguments.answer is not None and (arguments.retry or arguments.answer_file is not None):
            raise BadInput("give only one of ANSWER, --from and --retry")
        question, place = found[arguments.question]
        value = _value(arguments, question)
        with prints_to_stderr():
            app = stack.enter_context(_start(place, arguments)) if isinstance(place, _Stopped) else place
            app.retry(question.id) if arguments.retry else app.answer(question.id, value)
            report: dict[str, Any] = {"question": question.id, "run": question.run_id}
            said = f"run {question.run_id} {'tries again' if arguments.retry else 'has its answer'}"
            if isinstance(place, _Stopped):
                print(said)
                asks = has_terminal()
                command = answer_command(app.name, arguments.store, None)
                attendant = Attendant(app, command, asks=asks, waits=asks, owns=True)
                try:
                    report["output"] = attendant.see_through(app.get_run(question.run_id))
                except Parked as parked:  # at its next question, which is no fault of this answer
                    print(parked)
            stack.close()
    if arguments.json or "output" in report:
        print_json(report if arguments.json else report["output"])
    elif not isinstance(place, _Stopped):
        print(said)


def _command(arguments: argparse.Namespace, name: str) -> str:
    from rigray.cli.attendant import answer_command

    if server_url(arguments) and arguments.name:
        return "rigray answer --url URL"
    return answer_command(name, arguments.store, arguments.address)


def _open_questions(
    arguments: argparse.Namespace, stack: contextlib.ExitStack
) -> dict[str, tuple[Question, Deployment | _Stopped]]:
    """Find questions by id, each with its running deployment if it has one."""
    from rigray.app import running

    if is_elsewhere(arguments):
        app = stack.enter_context(connect(arguments))
        return {question.id: (question, app) for question in app.pending()}
    names = set() if arguments.store else {name for name in running() if arguments.name in (None, name)}
    found: dict[str, tuple[Question, Deployment | _Stopped]] = {}
    try:
        candidates = stores(arguments)
    except NotFound:
        if not names:
            raise
        candidates = []
    for store in candidates:
        name, questions = _stored_questions(store, arguments.name)
        names.update([name] * bool(questions))
        found.update((question.id, (question, _Stopped(name, store))) for question in questions)
    for name in sorted(names):
        with contextlib.suppress(NotFound):  # it has stopped
            app = stack.enter_context(rigray.connect(name))
            found.update((q.id, (q, app)) for q in app.pending() if q.id in found or not arguments.store)
    return found


def _stored_questions(store: str, name: str | None) -> tuple[str, list[Question]]:
    from rigray.client.deployment import Question
    from rigray.journal.reader import JournalReader

    with contextlib.closing(JournalReader.open(store, name)) as journal:
        return journal.deployment_name(), list(map(Question.of, journal.questions()))


def _value(arguments: argparse.Namespace, question: Question) -> Any:
    """Read the answer, and refuse what the deployment would, before one is started for it."""
    if question.kind == ("question" if arguments.retry else "code"):
        raise BadInput(f'"{question.id}" can only be {"answered" if arguments.retry else "retried, with --retry"}')
    if question.deadline is not None and question.deadline < time.time():
        raise BadInput(f'the deadline of question "{question.id}" passed at {show_time(question.deadline)}')
    if arguments.answer_file is not None:
        return read_input(f"@{arguments.answer_file}")
    return None if arguments.retry else read_answer(arguments.answer, question.schema)


def _start(place: _Stopped, arguments: argparse.Namespace) -> Deployment:
    try:
        return rigray.deploy(arguments.file or _last_deployed(place), store=place.store, host=arguments.host)
    except AlreadyOwned as error:
        raise AlreadyOwned(
            f"{error}\nIt cannot be reached from here. Answer in that process, from the folder that it was started in, "
            "or with its --url or --address."
        ) from None


def _last_deployed(place: _Stopped) -> Package:
    """Return the graph that was deployed last. Deploying it again makes no revision, and keeps the edits since."""
    from rigray.journal.reader import JournalReader
    from rigray.spec.revision import Package

    with contextlib.closing(JournalReader.open(place.store, place.name)) as journal:
        changes = journal.changes()
        revision = journal.revision(max(change.number for change in changes if change.kind in ("deploy", "apply")))
        needed = journal.revision(changes[-1].number).secrets
    if missing := [name for name in needed if name not in os.environ]:
        raise BadInput(
            f'"{place.name}" has stopped, and its store holds no credentials. Set {", ".join(missing)} or, if that is '
            "written in the topology, add --file TOPOLOGY. The question stays open."
        )
    return Package(revision=revision, secrets={name: os.environ[name] for name in needed})
