"""Masking by value gives the same text however many values there are."""

import pytest

from rigray.spec.sensitive import Masker


@pytest.mark.parametrize("others", [0, 300])
@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("mail ada@example.com.au now", "mail * now"),
        ("?to=ada%40example.com", "?to=*"),
        ("42, 1420, x42 and (42)", "*, 1420, x42 and (*)"),
        ("42", "*"),
        ("abcdef123456ghij", "*"),
        ("abcdef123456abcdef123456", "**"),
        ("ada@example", "ada@example"),
        ("", ""),
    ],
)
def test_values_are_masked_whole_and_short_ones_only_as_words(others, text, shown):
    masker = Masker()
    known = ["ada@example.com", "ada@example.com.au", 42, "abcdef123456", "123456ghij"]
    masker.learn(["secret"], {"secret": [*known, *(f"user{n}" for n in range(others))]})
    assert masker.text(text) == shown.replace("*", "[redacted]")


def test_a_huge_value_that_was_cut_short_is_masked():
    masker = Masker()
    masker.learn(["secret"], {"secret": "0123456789" * 200_000})
    assert masker.excerpt("it is 012345678901") == "it is [redacted]"
