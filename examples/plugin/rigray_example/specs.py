"""What an author may say about this plugin's types. The entry points in pyproject.toml name these classes."""

from rigray.spec.fields import Effect, Positive, Text
from rigray.spec.nodes import NodeSpec
from rigray.spec.tools import ToolSpec


class ExcerptSpec(NodeSpec):
    """Gives the first words of a text."""

    runner = "rigray_example.excerpt:ExcerptNode"
    template_keys = ("text",)
    only_reads = True

    text: Text = "{{ value }}"
    words: Positive = 20


class SqliteQuerySpec(ToolSpec):
    """Reads rows from a SQLite file. The query takes the arguments as `:name`."""

    adapter = "rigray_example.sqlite_query:SqliteQuery"

    effect: Effect = "none"
    database: Text
    query: Text
