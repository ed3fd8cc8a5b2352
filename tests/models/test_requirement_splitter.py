"""topologies/requirement_splitter.yaml, through the command line."""

import json

from rigray.cli.main import main
from tests.support import ROOT, cli

FILE = ROOT / "topologies" / "requirement_splitter.yaml"


def analyst(request):
    if "Answer yes or no" in request.prompt:
        return {"value": "yes" if "验收" in request.prompt else "no"}
    if "at most five questions" in request.prompt:
        return "Who logs in?"
    asked = request.prompt.partition("Open questions:")[2].strip()
    return {"value": [{"title": "登录", "acceptance_criteria": ["It works", asked or "Nothing is open"]}]}


def test_it_runs_down_both_branches(server, tmp_path, embedded_ray, monkeypatch, capsys):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    server.default = analyst
    lines = [json.dumps({"requirement": text}) for text in ("登录。验收：能登录", "Add a login")]
    (tmp_path / "inputs.jsonl").write_text("\n".join(lines))
    assert main(["run", str(FILE), "--inputs", "inputs.jsonl"]) == 0
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == [
        "## 登录\n- It works\n- Nothing is open\n",
        "## 登录\n- It works\n- Who logs in?\n",
    ]
    assert len(server.requests) == 2 + 3


def test_without_a_model_it_says_what_to_set():
    done = cli("run", FILE, "--input", '{"requirement": "x"}')
    assert (done.returncode, "RIGRAY_MODEL" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
