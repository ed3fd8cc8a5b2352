"""Works through a page as its reader would: block by block, in one folder and one Python session.

| block | what happens |
| --- | --- |
| python | It is run, and so are its `test_` functions. If it opens with `# NAME.py`, it is saved as that file too |
| yaml | It is validated as a topology. If it opens with `# NAME.yaml`, it is saved as that file |
| sh | Its commands are run, until one needs an installation or a cluster. From there on they are only parsed |
| console | The same for the lines after `$`. The others are the output, in which `…` stands for anything |
| toml | It is parsed |
| text | It is a picture, and nothing happens |

Deployments use the local host, port 3030 is a free port, and `RUN` is the latest run.
"""

import contextlib
import io
import json
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import rigray
from rigray.cli.main import build_parser, main
from tests.support import ROOT

DOCUMENTED_ADDRESS = re.compile(r"(localhost|127\.0\.0\.1):3030")


class Reader:
    def __init__(self, monkeypatch, stack):
        self.monkeypatch, self.stack = monkeypatch, stack
        self.names = {"__name__": "__main__"}
        self.address = self.deployment = None
        self.real_deploy = rigray.deploy
        monkeypatch.setattr(rigray, "deploy", self.deploy)

    def follow(self, page, block):
        is_file = re.match(r"# (\w+\.(py|yaml))\n", block.text)
        path = Path(is_file[1] if is_file else f"line_{block.line}.{block.language}")
        if is_file or block.language == "yaml":
            path.write_text(block.text, encoding="utf-8")
        match block.language:
            case "python":
                self.python(page, block)
            case "yaml":
                rigray.load(path).validate()
            case "sh" | "console":
                self.shell(block)
            case "toml":
                tomllib.loads(block.text)
            case other:
                assert other == "text", f"a block that is labelled {other!r} is not checked"

    def deploy(self, graph, *, detached=False, **options):
        app = self.real_deploy(graph, **options | {"host": "local"})
        self.stack.callback(app.shutdown, drain=0)
        self.deployment = app.name
        if not detached:
            return app
        app.serve(port=0)  # by which commands find it
        return rigray.connect(app.name)

    def placed(self, text):
        assert self.address or not DOCUMENTED_ADDRESS.search(text), "the page has not started that server"
        return DOCUMENTED_ADDRESS.sub(self.address or "", text)

    def python(self, page, block):
        earlier = set(self.names)
        exec(compile("\n" * (block.line - 1) + self.placed(block.text), page, "exec"), self.names)
        for name in self.names.keys() - earlier:
            if name.startswith("test_"):
                self.names[name]()

    def shell(self, block):
        text = block.text.replace("\\\n", " ")
        pattern = r"^\$ (.*)\n((?:(?!\$ ).*\n)*)" if block.language == "console" else r"^(.+)\n()"
        can_run = True
        for line, expected in re.findall(pattern, text, re.MULTILINE):
            words = shlex.split(line, comments=True)
            can_run = can_run and _needs_nothing(words)
            if not can_run:
                _parse(line, words)
                continue
            output = self.command(line, words)
            wanted = re.escape(re.sub(r"\s", "", self.placed(expected))).replace("…", ".*")
            assert not expected or re.fullmatch(wanted, re.sub(r"\s", "", output)), f"{line} printed:\n{output}"

    def command(self, line, words):
        match words:
            case ["cd", folder]:
                self.monkeypatch.chdir(folder)
            case ["export", setting]:
                self.monkeypatch.setenv(*setting.split("=", 1))
            case ["python", *arguments]:
                self.monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(arguments[0], run_name="__main__")
            case ["curl", *_]:
                assert DOCUMENTED_ADDRESS.search(line), "only the page's own server may be called"
                script = f"{self.placed(line)} --silent --show-error --fail --noproxy '*'"
                return subprocess.check_output(["bash", "-c", script], encoding="utf-8")
            case ["rigray", "serve", *_]:
                return self.serve(_arguments(words))
            case ["rigray", *_, ">", file]:
                Path(file).write_text(self.rigray(_arguments(words)), encoding="utf-8")
            case _:
                return self.rigray(_arguments(words))
        return ""

    def rigray(self, arguments):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            assert main([self.latest_run() if word == "RUN" else self.placed(word) for word in arguments]) == 0
        return output.getvalue()

    def latest_run(self):
        return json.loads(self.rigray(["runs", "--name", self.deployment, "--json"]))[0]["id"]

    def serve(self, arguments):
        command = [sys.executable, "-m", "rigray", *arguments, "--host", "local", "--port", "0"]
        process = self.stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8"))
        self.stack.callback(process.kill)
        said = ""
        while "workbench:" not in said:
            line = process.stderr.readline()
            assert line, said
            said += line
        self.address = re.search(r"http://(\S+)", said)[1]
        return said


def _needs_nothing(words):
    return words[0] in ("cd", "export", "curl", "rigray") or (words[0] == "python" and words[1].endswith(".py"))


def _arguments(words):
    return words[1 : next((index for index, word in enumerate(words) if word in ("&", ">")), None)]


def _parse(line, words):
    subprocess.run(["bash", "-n", "-c", line], check=True)
    if words[0] == "rigray":
        build_parser().parse_args(_arguments(words))
    for path in re.findall(r"\b(?:examples|topologies)/[\w/.]+", line):
        assert (ROOT / path).exists(), path
