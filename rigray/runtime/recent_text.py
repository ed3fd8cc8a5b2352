"""Keeps the text that steps have lately streamed, for a reader who begins to follow a run after its first tokens."""

from collections import OrderedDict

from rigray.spec.messages import Progress

MAX_CHARACTERS = 4 * 2**20
"""For all runs together. Past it, those that have been quiet for longest are forgotten."""
_OVERHEAD = 50


class RecentText:
    def __init__(self) -> None:
        self._runs: OrderedDict[str, dict[tuple[str, str], tuple[int, list[Progress]]]] = OrderedDict()
        self._size = 0

    def add(self, root: str, progress: Progress, attempt: int) -> None:
        steps = self._runs.setdefault(root, {})
        self._runs.move_to_end(root)
        key = (progress.run, progress.step)
        if key not in steps or steps[key][0] != attempt or progress.kind == "reset":
            self._size -= _size(steps[key][1]) if key in steps else 0
            steps[key] = (attempt, [])
        if progress.kind == "token":
            steps[key][1].append(progress)
        self._size += _size([progress]) if progress.kind == "token" else 0
        if not steps[key][1]:
            del steps[key]
        if not steps:
            del self._runs[root]
        while self._size > MAX_CHARACTERS:
            self._size -= sum(_size(tokens) for _, tokens in self._runs.popitem(last=False)[1].values())

    def of(self, root: str) -> list[Progress]:
        return [token for _, tokens in self._runs.get(root, {}).values() for token in tokens]


def _size(tokens: list[Progress]) -> int:
    return sum(len(token.text) + _OVERHEAD for token in tokens)
