"""Replay: recorded runs, run again on a changed topology, with their recorded results in place of all effects."""

from rigray.replaying.files import export_cases
from rigray.replaying.main import replay
from rigray.replaying.report import CaseResult, Effect, ReplayReport, Spending, StepDifference

__all__ = ["CaseResult", "Effect", "ReplayReport", "Spending", "StepDifference", "export_cases", "replay"]
