"""Writes and reads case files: JSON Lines, one recorded run a line."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from rigray.client.deployment import Deployment
from rigray.client.runs import Run
from rigray.errors import BadInput, NotFound
from rigray.journal.cases import read_case
from rigray.journal.history import RunInfo, list_runs
from rigray.journal.reader import JournalReader
from rigray.spec.cases import FORMAT, Case

Pathlike = str | os.PathLike[str]
_PAGE = 500


class _Stamp(msgspec.Struct):
    format: int


def export_cases(
    source: Deployment | JournalReader | Pathlike,
    path: Pathlike,
    runs: Iterable[Run | str] = (),
    *,
    status: str = "succeeded",
    revision: int | None = None,
    limit: int = 100,
    overwrite: bool = False,
) -> int:
    """Write runs of a deployment, or of a store, to a case file, and return how many. Sensitive values are masked.

    Unless `runs` names them, they are the latest `limit` that have this `status` and are of this `revision`: by
    default, that of the latest such run.
    """
    if status not in ("succeeded", "failed"):
        raise BadInput(f'a case is a run that has succeeded or failed, not "{status}"')
    if limit < 1:
        raise BadInput(f"the limit is a number of runs above 0, not {limit}")
    if os.path.lexists(path) and not (overwrite and os.path.isfile(path)):
        raise BadInput(f"{path} exists. Choose another name or, for a file, pass overwrite=True (--overwrite).")
    with contextlib.ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            source = stack.enter_context(contextlib.closing(JournalReader.open(os.fspath(source))))
        page, case = _readers(source, status)
        given = [runs] if isinstance(runs, Run | str) else runs
        ids = list(dict.fromkeys(run.id if isinstance(run, Run) else run for run in given))
        if not (ids := ids or _latest(page, revision, limit)):
            raise NotFound(f"no run{f' of revision {revision}' if revision else ''} has {status}, so there is no case")
        _write(Path(path), map(case, ids))
    return len(ids)


def _readers(
    source: Deployment | JournalReader, status: str
) -> tuple[Callable[[str | None], list[RunInfo]], Callable[[str], Case]]:
    if isinstance(source, Deployment):
        return (
            lambda before: source.runs(status, limit=_PAGE, before=before),
            source.case,
        )
    return lambda before: list_runs(source, status, _PAGE, before), lambda id: read_case(source, id)


def _latest(page: Callable[[str | None], list[RunInfo]], revision: int | None, limit: int) -> list[str]:
    ids: list[str] = []
    before = None
    while len(ids) < limit and (found := page(before)):
        revision, before = revision or found[0].revision, found[-1].id
        ids += [run.id for run in found if run.revision == revision]
        if all(run.revision < revision for run in found):
            break
    return ids[:limit][::-1]


def _write(path: Path, cases: Iterator[Case]) -> None:
    """Whole or not at all, and readable by its owner only, as the store is."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".rigray-") as folder:
            (draft := Path(folder, "cases")).touch(0o600)
            with draft.open("wb") as file:
                file.writelines(msgspec.json.encode(case) + b"\n" for case in cases)
            draft.replace(path)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def read_cases(path: Pathlike) -> list[Case]:
    """Raises `BadInput`, with the line."""
    try:
        data = Path(path).read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise BadInput(f"{path} is not a case file: it is not UTF-8 text") from None
    cases: dict[str, Case] = {}
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if line := line.strip().removeprefix("\ufeff"):  # files joined with cat keep their marks
            case = _parse(line, f"{path}:{number}")
            if cases.setdefault(case.id, case) != case:
                raise BadInput(f'{path}:{number}: another case has the id "{case.id}". Give each its own.')
    if not cases:
        raise BadInput(f"{path} holds no case. Make one with: rigray export")
    return list(cases.values())


def _parse(line: str, where: str) -> Case:
    try:
        if (format := msgspec.json.decode(line, type=_Stamp).format) > FORMAT:
            raise BadInput(f"{where}: this case has format {format}, and this rigray reads up to {FORMAT}. Upgrade it.")
        case = msgspec.json.decode(line, type=Case)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadInput(f"{where}: this is not a case: {error}. rigray export writes one a line.") from None
    if not case.id.isprintable():
        raise BadInput(f"{where}: a case's id is text without control characters")
    return case
