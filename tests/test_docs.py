"""The manual holds together: its links lead somewhere, and its first examples run."""

import re
from pathlib import Path

import pytest

import rigray
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], name


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_readme_s_example_runs(embedded_ray, capsys):
    exec(blocks("README.md", "python")[0], {"__name__": "__main__"})
    assert capsys.readouterr().out == "2 words\n9 characters\n"


def test_the_first_topology_is_the_same_in_python_and_yaml(local):
    [source, *_], names = blocks("docs/topologies.md", "python"), {"__name__": "__main__"}
    Path("nodes.py").write_text(definitions := source.partition("with rigray.deploy")[0])
    Path("letters.yaml").write_text(blocks("docs/topologies.md", "yaml")[0])
    exec(definitions, names)
    for graph in (names["graph"], rigray.load("letters.yaml")):
        assert local(graph).run("two words") == "8 letters in two words"


def test_every_public_name_can_be_imported_and_has_a_docstring():
    assert [name for name in rigray.__all__ if not getattr(rigray, name).__doc__] == []
