"""rigray as users get it: built, installed outside the checkout without extras, and started by `uv run`.

Nothing is downloaded. The required dependencies, and no others, are linked in from the suite's own environment.
"""

import importlib.metadata
import json
import shutil
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.cluster.machines import run, user_environment
from tests.support import ROOT

REQUIRED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]


@pytest.fixture
def user():
    with user_environment() as environment:
        for name in ("PYTHONPATH", "VIRTUAL_ENV"):
            environment.pop(name, None)
        yield environment | {"UV_OFFLINE": "1", "UV_NO_CONFIG": "1"}


def closure(requirements, extras=("",)):
    """Yield the installed distributions that these requirements bring."""
    for requirement in map(Requirement, requirements):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in extras):
            yield (found := importlib.metadata.distribution(requirement.name))
            yield from closure(found.requires or (), ("", *requirement.extras))


def link(requirements, folder):
    folder.mkdir(exist_ok=True)
    for found in {found.name: found for found in closure(requirements)}.values():
        for name in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            if not (folder / name).exists():
                (folder / name).symlink_to(found.locate_file(name))
    return folder


def new_environment(folder, user):
    """Make a virtual environment that has only what rigray requires, and return its folder of packages."""
    run("uv", "venv", "--python", sys.executable, folder, env=user)
    return link(REQUIRED, Path(sysconfig.get_path("purelib", vars={"base": str(folder)})))


def copy_of_project(folder):
    for name in ("rigray", "examples"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", ".rigray"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_without_extras_it_runs_a_topology(user, tmp_path, origin):
    project, venv = copy_of_project(tmp_path / "project"), tmp_path / "venv"
    packages = new_environment(venv, user)
    if origin == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "--target=wheel", cwd=project, env=user)
        [source] = project.glob("dist/*.whl")
    else:
        git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
        for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
            run(*git, *command, cwd=project, env=user)
        source = f"git+{project.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", "--no-index", "--no-compile"]
    run(*pip, "--no-build-isolation", source, env=user | {"PYTHONPATH": str(link(["hatchling"], tmp_path / "tools"))})
    shutil.copytree(project / "examples" / "cluster", "work")
    shutil.rmtree(project)

    assert (packages / "rigray" / "py.typed").exists()
    assert not (packages / "psycopg").exists()
    command = [venv / "bin" / "rigray", "run", "topology.yaml", "--input", '"locked out"']
    assert json.loads(run(*command, cwd="work", env=user)) == {"team": "accounts", "ticket": "locked out"}
    refusal = run(*command, "--host=local", "--store=postgresql:///none", cwd="work", env=user, status=2)
    assert f"pip install -p {venv / 'bin' / 'python'} 'psycopg[binary]>=" in refusal


@pytest.mark.parametrize("folder", [".", "examples/quickstart"], ids=["the root", "a subfolder"])
def test_the_quickstart_works_under_uv_run(user, tmp_path, folder):
    project = copy_of_project(tmp_path / "project")
    (new_environment(project / ".venv", user) / "project.pth").write_text(str(project))
    script = (project / "examples" / "quickstart" / "main.py").relative_to(project / folder)
    printed = run("uv", "run", "--no-sync", "python", script, cwd=project / folder, env=user)
    assert "canary" in printed
    assert "Traceback" not in printed
