"""The nodes of the triage topology, and the versions that replace them."""

import difflib
import functools
import re

from pydantic import BaseModel

TOPICS = {
    "billing": {"invoice": 3, "refund": 3, "charged": 3, "card": 1, "payment": 2, "plan": 1},
    "access": {"password": 3, "login": 3, "locked": 2, "account": 1, "permission": 2},
    "outage": {"down": 3, "error": 1, "timeout": 2, "slow": 1, "crash": 3},
}
KNOWN = [word for words in TOPICS.values() for word in words]
URGENT = re.compile(r"urgent|production|everyone|twice|today", re.IGNORECASE)


class Ticket(BaseModel):
    text: str
    plan: str = "free"
    topic: str | None = None
    priority: int | None = None


def redact(ticket: Ticket) -> Ticket:
    """Take out mail addresses and card numbers."""
    ticket.text = re.sub(r"\S+@\S+\w|\d(?:[ -]?\d){12,18}", "[private]", ticket.text)
    return ticket


@functools.lru_cache(maxsize=10_000)
def _nearest(word: str) -> str:
    return next(iter(difflib.get_close_matches(word.lower(), KNOWN, n=1, cutoff=0.85)), word)


def spell(ticket: Ticket) -> Ticket:
    """Mend misspelt keywords."""
    ticket.text = re.sub(r"[A-Za-z]{5,}", lambda match: _nearest(match[0]), ticket.text)
    return ticket


def classify(ticket: Ticket) -> Ticket:
    """The first topic with a keyword in the text."""
    text = ticket.text.lower()
    ticket.topic = next((topic for topic, words in TOPICS.items() if any(word in text for word in words)), "other")
    return ticket


def classify_by_weight(ticket: Ticket) -> Ticket:
    """The topic whose keywords weigh most."""
    words = re.findall(r"\w+", ticket.text.lower())
    score, topic = max((sum(weights.get(word, 0) for word in words), topic) for topic, weights in TOPICS.items())
    ticket.topic = topic if score else "other"
    return ticket


def rank(ticket: Ticket) -> Ticket:
    ticket.priority = (ticket.topic == "outage") + len(URGENT.findall(ticket.text))
    return ticket


def rank_with_a_bug(ticket: Ticket) -> Ticket:
    """It has forgotten the free plan."""
    ticket.priority = rank(ticket).priority + {"team": 1, "enterprise": 2}[ticket.plan]
    return ticket


def rank_by_plan(ticket: Ticket) -> Ticket:
    ticket.priority = rank(ticket).priority + {"team": 1, "enterprise": 2}.get(ticket.plan, 0)
    return ticket
