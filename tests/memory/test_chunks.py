"""Cutting text into passages."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigray.memory.chunks import split

MARKDOWN = """\
---
title: Guide
---
Opening words.

# Billing ##

## Refunds
Five days.

```sh
# not a heading
```

## Invoices

Shipping
========
By noon.

---

#hashtag
"""


def test_markdown_is_cut_at_headings_which_its_passages_keep():
    assert split(MARKDOWN, 300, markdown=True) == [
        ("", "title: Guide\n\nOpening words."),
        ("Billing > Refunds", "Five days.\n\n```sh\n# not a heading\n```"),
        ("Billing > Invoices", "Invoices"),
        ("Shipping", "By noon.\n\n---\n\n#hashtag"),
    ]


@pytest.mark.parametrize(
    "saved",
    [
        MARKDOWN.replace("Five", "\x1b[1;32mFive\x1b[0m"),
        "\ufeff" + MARKDOWN,
        MARKDOWN.replace("\n", "\r\n"),
        MARKDOWN.replace("\n", " \t\n"),
        f"\n\n{MARKDOWN}\n\n",
    ],
)
def test_how_a_file_was_saved_makes_no_difference(saved):
    assert split(saved, 20, markdown=True) == split(MARKDOWN, 20, markdown=True)


@pytest.mark.parametrize("sentence", ["A short sentence. ", "这是一句话。"])
def test_a_long_paragraph_is_cut_between_sentences(sentence):
    chunks = split(sentence * 40, 50)
    assert len(chunks) > 4
    assert all(chunk.text.endswith(sentence.strip()) for chunk in chunks)


@settings(deadline=None, database=None)
@given(st.lists(st.sampled_from(["word", "字", "😀" * 30, " ", "\n", "\n\n", ". "]), max_size=200).map("".join))
def test_passages_fit_and_lose_nothing(text):
    chunks = split(text, 20)
    assert all(0 < len(chunk.text.encode()) <= 60 for chunk in chunks)
    assert "".join("".join(chunk.text for chunk in chunks).split()) == "".join(text.split())
