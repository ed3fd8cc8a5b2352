"""Describes what a stored format rests on, besides the rows that its fixture happens to hold."""

import typing

import msgspec

from rigray.core import evidence, records, trials
from rigray.errors import Failure
from rigray.journal import blobs, events
from rigray.spec import cases, messages, registry, revision

STRUCTS = [
    *typing.get_args(records.AnyRecord), records.Header, records.Question, Failure, messages.Usage,
    blobs.Turns, events.Arrival, events.DeadLetter, trials.Trial, trials.Side,
    evidence.Gambler, evidence.Comparison, evidence.Judge,
    revision.Bundle, revision.Version, revision.Limits, revision.Candidate, revision.Node, revision.Edge, revision.Loop,
    revision.Graph, revision.Revision, revision.Change, cases.Case, cases.CaseStep, cases.CaseCall,
]  # fmt: skip


def structs():
    """Give each stored struct's tag, its fields in order, and those of them that have no default."""
    return {
        struct.__name__: {
            "tag": struct.__struct_config__.tag,
            "fields": list(struct.__struct_encode_fields__),
            "required": [field.encode_name for field in msgspec.structs.fields(struct) if field.required],
        }
        for struct in STRUCTS
    }


def code_names():
    """List the functions and classes of rigray that a stored revision can name."""
    specs = [registry.find(group, name) for group, names in registry.BUILT_IN.items() for name in names]
    return sorted({getattr(spec, key, None) for spec in specs for key in ("runner", "adapter", "opener")} - {None, ""})
