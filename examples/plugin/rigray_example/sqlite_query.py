"""The adapter of the `sqlite_query` tool type."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path
from typing import Any

from rigray.tools.adapter import Adapter, ToolCall
from rigray.tools.faults import Fault


class SqliteQuery(Adapter):
    """Only makes the call: rigray checks the arguments and the result, retries, and keeps the journal."""

    async def call(self, arguments: dict[str, Any], call: ToolCall) -> list[dict[str, Any]]:
        """Return the rows, each as a dict."""
        try:
            return await asyncio.to_thread(self._rows, arguments)
        except sqlite3.OperationalError as error:
            is_busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            raise Fault(str(error), error.sqlite_errorname, "refused" if is_busy else "failed") from None

    def _rows(self, arguments: dict[str, Any]) -> list[dict[str, Any]]:
        address = f"{Path(self.settings['database']).resolve().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(address, uri=True)) as database:
            database.row_factory = sqlite3.Row
            return [dict(row) for row in database.execute(self.settings["query"], arguments)]
