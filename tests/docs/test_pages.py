"""The manual holds together, and names the commands, keys and defaults that there are."""

import pkgutil
import re

import pytest

import rigray
from rigray.cli.main import build_parser
from rigray.spec import registry
from rigray.spec.nodes import NodeSpec
from tests.docs.pages import FENCE, PAGES, figures, read, rows, section, spans
from tests.support import ROOT

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
KEY_TABLES = {
    **{("nodes", f"`{name}`"): target for name, target in registry.BUILT_IN["nodes"].items()},
    ("topologies", "Options of a node"): "rigray.spec.nodes:NodeSpec",
    ("topologies", "In YAML or JSON"): "rigray.spec.document:Settings",
    ("models", "Naming a model"): "rigray.spec.models:ModelSpec",
    ("tools", "The contract"): "rigray.spec.tools:ToolSpec",
    ("memory", "Memories"): "rigray.spec.memory:SqliteMemorySpec",
    ("http", "The topology's endpoint"): "rigray.spec.document:Api",
    ("federation", "The callee's `exports`"): "rigray.spec.federation:Exports",
}
NEVER_WRITTEN = {"code", "environment"}


def subcommands(parser):
    return next((action.choices for action in parser._actions if isinstance(action.choices, dict)), {})


@every_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", FENCE.sub("", read(page))):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", read(target)), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], name


@every_page
def test_every_row_of_a_table_has_as_many_cells_as_its_header(page):
    assert all(rows(read(page)))


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[2:] if f"docs/{page.name}" not in read(PAGES[0])] == []


def test_the_commands_and_options_in_the_text_exist():
    root = build_parser()
    for span in (span for page in PAGES for span in spans(read(page)) if span.startswith("rigray ")):
        parser = root
        for word in span.split()[1:]:
            if word.startswith("--"):
                assert word in parser._option_string_actions, span
            elif subcommands(parser):
                assert word in subcommands(parser), span
                parser = subcommands(parser)[word]


def test_the_methods_and_files_in_the_text_exist():
    owners = {"rigray": rigray, "app": rigray.Deployment, "ctx": rigray.Context, "graph": rigray.TopologyGraph}
    owners["run"] = rigray.Run
    files = [
        path.as_posix() for top in ("rigray", "tests", "examples", "topologies") for path in (ROOT / top).rglob("*")
    ]
    for span in (span for page in PAGES for span in spans(read(page))):
        for owner, name in re.findall(rf"(?<![\w.])({'|'.join(owners)})\.(\w+)\(", span):
            assert hasattr(owners[owner], name), span
        if re.fullmatch(r"[\w/]+/\w+\.(py|yaml)", span):
            assert any(file.endswith(f"/{span}") for file in files), span


def test_every_command_is_in_the_manual():
    manual = "".join(map(read, PAGES))
    edits = {span.split()[0] for span in spans(read("edits"))}
    assert [name for name in subcommands(build_parser()) if f"rigray {name}" not in manual and name not in edits] == []


@pytest.mark.parametrize(("page", "heading"), KEY_TABLES)
def test_a_reference_has_every_key_and_the_defaults_of_the_code(page, heading):
    spec, text = pkgutil.resolve_name(KEY_TABLES[page, heading]), section(page, heading)
    inherited = {"id", "type"}
    if page == "nodes":
        llm = registry.find("nodes", "llm")
        inherited = (llm if llm in spec.__mro__[1:] else NodeSpec).model_fields.keys()
    named = {re.split("[.:]", span)[0] for span in spans(text)}
    assert spec.model_fields.keys() - inherited - NEVER_WRITTEN - named == set()
    for row in (row for row in rows(text) if "key" in row and row.get("default")):
        for key, stated in zip(spans(row["key"]), row["default"].split(", "), strict=False):
            default = getattr(spec.model_fields.get(key), "default", None)
            if type(default) in (int, float):
                assert figures(stated) == [default], key
            elif type(default) in (bool, str) and str(default).strip() and stated.startswith("`"):
                assert spans(stated)[0].startswith(str(default).lower() if type(default) is bool else default), key
