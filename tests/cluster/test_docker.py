"""The Docker example, as far as it can be checked without a Docker engine."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import rigray
from tests.cluster.machines import run, user_environment
from tests.postgres_server import PASSWORD
from tests.support import ROOT, free_port, need_service

EXAMPLE = ROOT / "examples" / "docker"


def test_the_compose_file_is_valid_and_has_no_default_credentials():
    compose = os.environ.get("RIGRAY_TEST_COMPOSE") or shutil.which("docker-compose")
    need_service(compose, "docker-compose")
    command = [compose, "--file", EXAMPLE / "compose.yaml", "config", "--format=json"]
    assert "Set POSTGRES_PASSWORD" in run(*command, env={"RIGRAY_TOKEN": "token"}, status=1)
    services = json.loads(run(*command, env={"RIGRAY_TOKEN": "token", "POSTGRES_PASSWORD": "word"}))["services"]
    assert Path(services["rigray"]["build"]["context"], services["rigray"]["build"]["dockerfile"]).is_file()
    assert [port["host_ip"] for service in services.values() for port in service.get("ports", ())] == ["127.0.0.1"]


def test_the_images_command_serves_the_files_that_it_copies(postgres):
    dockerfile, port, token = (EXAMPLE / "Dockerfile").read_text(), free_port(), "token-of-the-test"
    for *sources, target in map(str.split, re.findall(r"^COPY (.*)", dockerfile, re.M)):
        for source in sources:
            assert (ROOT / source).exists()
            if target == "./":
                shutil.copy(ROOT / source, target)
    command = re.search(r"^CMD (.*)", dockerfile, re.M)[1].replace("0.0.0.0", "127.0.0.1").replace("3030", str(port))
    store = postgres.new_database().replace(f":{PASSWORD}", "")
    with user_environment() as user:
        user |= {"RIGRAY_STORE": store, "PGPASSWORD": PASSWORD, "RIGRAY_TOKEN": token}
        server = subprocess.Popen(json.loads(command), env=user, stderr=subprocess.PIPE, text=True)
        assert "is served at" in server.stderr.readline()
        with rigray.connect(f"http://127.0.0.1:{port}", token=token) as app:
            assert app.run("locked out")["team"] == "accounts"
            assert app.status().store == store
        server.send_signal(signal.SIGTERM)
        server.communicate()
        assert server.returncode == 0
