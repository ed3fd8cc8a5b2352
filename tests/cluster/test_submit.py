"""The examples, through the real `ray up`, `ray submit` and `ray job submit`, with this machine as the cluster."""

import os
import shutil
import subprocess
import time
import types
from pathlib import Path

import pytest
import yaml

import rigray
from tests.cluster.machines import MARK, actors, other_process, run, stock_ray_environment
from tests.support import ROOT, free_port, more, need_service, traffic, wait_until

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


def start_sshd(keys, remote):
    """Serve on port 22, the only one that Ray's launcher knows. A login gets the `remote` variables and home."""
    for name in ("host", "user"):
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name, env=remote)
    names = [name for name in remote if name.startswith("RAY_") or name in ("HOME", "PATH", "SPT_NOENV", MARK)]
    settings = " ".join(f'"{name}={remote[name]}"' for name in names)
    (keys / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:22\nHostKey {keys}/host\nAuthorizedKeysFile {keys}/user.pub\nPidFile none\n"
        f"PasswordAuthentication no\nStrictModes no\nSetEnv {settings}\n"
        'ForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"\n'
    )
    Path(remote["HOME"], ".bashrc").write_text(f"export PATH='{remote['PATH']}'\n")
    Path("/run/sshd").mkdir(exist_ok=True)
    sshd = subprocess.Popen([SSHD, "-D", "-f", keys / "sshd_config", "-E", keys / "log"], env=remote)
    wait_until(lambda: (keys / "log").exists() and "listening" in (keys / "log").read_text())
    return sshd


@pytest.fixture(scope="module")
def cluster():
    """A head that `ray up` has started from the example's file, and a laptop that has another home folder."""
    need_service(SSHD and shutil.which("rsync") and os.geteuid() == 0, "sshd, rsync and root")
    with stock_ray_environment() as remote, stock_ray_environment() as laptop:
        home, port, jobs_port = Path(laptop["HOME"]), free_port(), free_port()
        Path(remote["HOME"], ".ray", "auth_token").unlink()  # the launcher must bring the laptop's
        sshd = start_sshd(home, remote)
        config = yaml.safe_load((ROOT / "examples" / "cluster" / "cluster.yaml").read_text())
        config["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": []}
        config["auth"] = {"ssh_user": "root", "ssh_private_key": str(home / "user")}
        del config["setup_commands"], config["file_mounts"]["~/rigray-source"]  # rigray is installed here already
        start = config["head_start_ray_commands"][-1].replace("6379", str(port))  # without `ray stop`, which kills all
        config["head_start_ray_commands"] = [f"{start} --dashboard-port={jobs_port} --object-store-memory=100000000"]
        config["worker_start_ray_commands"] = []
        (file := home / "cluster.yaml").write_text(yaml.safe_dump(config))
        examples = Path(shutil.copytree(ROOT / "examples", home / "examples"))
        try:
            run("ray", "up", "-y", "--no-config-cache", file, cwd=examples / "cluster", env=laptop)
            with other_process(remote) as on_head:
                yield types.SimpleNamespace(
                    laptop=laptop,
                    on_head=on_head,
                    examples=examples,
                    ray_submit=["ray", "submit", "--no-config-cache", file],
                    job_submit=["ray", "job", "submit", f"--address=http://127.0.0.1:{jobs_port}", "--working-dir=."],
                )
        finally:
            sshd.kill()
            sshd.wait()


def swap_under_load(command, folder, environment):
    def ticket(number):
        time.sleep(0.02)
        return app.run(f"refund {number} to 4111 1111 1111 1111 x")["ticket"]

    with rigray.connect("tickets", address="auto") as app:
        untouched = actors(app, "triage")
        with traffic(types.SimpleNamespace(run=ticket), callers=2) as results:
            more(results, 10)
            assert "revision 2" in run(*command, cwd=folder, env=environment)
            more(results, 10)
        assert {output.replace(f"refund {number} to ", "") for number, output in results} == {
            "4111 1111 1111 1111 x",
            "[card] x",
        }
        assert app.runs("failed") == []
        assert actors(app, "triage") == untouched

        wait_until(lambda: len(actors(app, "redact")) == 1)  # or the old one could exit between listing and killing
        for pid in (*actors(app, "redact"), app.status().pid):  # both scripts, and their jobs, have gone
            os.kill(pid, 9)
        assert app.run("refund 4111 1111 1111 1111") == {"team": "billing", "ticket": "refund [card]"}
        app.shutdown()
    shutil.rmtree(Path("~/rigray").expanduser())


def test_ray_submit_deploys_and_a_second_script_swaps_under_load(cluster):
    folder, env = cluster.examples / "cluster", cluster.laptop
    printed = run(*cluster.ray_submit, "deploy.py", "tickets/topology.yaml", cwd=folder, env=env)
    assert "tickets is at revision 1: {'team': 'billing'" in printed
    cluster.on_head(swap_under_load, [*cluster.ray_submit, "../ops/swap.py", "auto"], folder, env)


def test_ray_job_submit_deploys_and_a_second_job_swaps_under_load(cluster):
    command, env = [*cluster.job_submit, "--", "python"], cluster.laptop
    printed = run(*command, "deploy.py", "topology.yaml", cwd=cluster.examples / "cluster", env=env)
    assert "tickets is at revision 1: {'team': 'billing'" in printed
    cluster.on_head(swap_under_load, [*command, "swap.py"], cluster.examples / "ops", env)
