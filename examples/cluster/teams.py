"""Which words send a ticket to which team."""

KEYWORDS = {
    "billing": {"charge", "charged", "invoice", "refund"},
    "accounts": {"login", "password", "locked"},
}
