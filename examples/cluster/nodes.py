"""The topology's nodes. This module and the one that it imports are stored in the journal, and need no installing."""

import re

from teams import KEYWORDS


def redact(ticket: str) -> str:
    return re.sub(r"[\w.+-]+@[\w-]+(\.[\w-]+)+", "[email]", ticket)


def triage(ticket: str) -> dict:
    words = set(re.findall(r"\w+", ticket.lower()))
    team = next((team for team, keywords in KEYWORDS.items() if words & keywords), "general")
    return {"team": team, "ticket": ticket}
