"""Replay as an assertion, for a test suite."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rigray.replaying import ReplayReport
    from rigray.topology.graph import TopologyGraph


def assert_replays(
    cases: str | os.PathLike[str], graph: TopologyGraph | str | os.PathLike[str], **options: Any
) -> ReplayReport:
    """Replay a case file, and fail with the differences on a regression. It takes the options of `replay`."""
    from rigray.replaying import replay

    __tracebackhide__ = True
    report = replay(cases, graph, **options)
    if not report.ok:
        raise AssertionError(f"the replay of {cases} has regressed\n\n{report}")
    return report
