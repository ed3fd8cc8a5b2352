"""What /metrics gives, and what a real Prometheus makes of it."""

import contextlib
import json
import math
import shutil
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

import rigray
from rigray.testing import ScriptedServer
from tests.observe.shop import COST, REPLY, counter, shop
from tests.support import ROOT, free_port, need_service, wait_until

EXAMPLES = ROOT / "examples" / "grafana"


def get(url, **headers):
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as reply:
        return reply.read().decode()


def total(url, name, **labels):
    samples = [sample for family in text_string_to_metric_families(get(f"{url}/metrics")) for sample in family.samples]
    found = [s.value for s in samples if s.name == f"rigray_{name}" and labels.items() <= s.labels.items()]
    assert found, name
    return sum(found)


def test_runs_steps_calls_and_dead_letters_are_counted(local):
    with ScriptedServer(REPLY, REPLY, "coal") as server:
        app = local(shop(server))
        url = app.serve(port=0).url
        assert total(url, "calls_total", target="stock", outcome="error") == 0
        assert [app.run(1), app.run(2)] == [3, 3]
        assert total(url, "tokens_total", node="read") == 30
        assert total(url, "cost_total", target="default") == pytest.approx(2 * COST)
        with pytest.raises(rigray.RunFailed):
            app.run(3)
    version = app.status().nodes["count"].versions[0].version
    assert [total(url, "runs_total", status=status) for status in ("succeeded", "failed")] == [2, 1]
    assert total(url, "steps_total", node="count", version=version) == 3
    assert total(url, "step_errors_total", node="count") == 1
    assert total(url, "step_duration_seconds_bucket", node="count", le="+Inf") == 3
    assert [total(url, "calls_total", target="stock", outcome=outcome) for outcome in ("ok", "error")] == [2, 1]
    assert total(url, "dead_letters") == 1


def test_a_full_pool_shows_as_use_and_depth(local, tally):
    async def hold(value):
        await tally.gate()

    app = local(rigray.TopologyGraph("slow").add_node("hold", hold, pool=2))
    url = app.serve(port=0).url
    for number in range(5):
        app.submit(number)
    assert [total(url, name, node="hold") for name in ("pool_size", "pool_used", "queue_depth")] == [2, 2, 3]


def test_a_scrape_through_a_proxy_needs_the_token(local):
    server = local(counter()).serve(port=0)
    with pytest.raises(urllib.error.HTTPError, match="401"):
        get(f"{server.url}/metrics", Forwarded="for=unknown")
    assert "rigray_revision" in get(f"{server.url}/metrics", Authorization=f"Bearer {server.token}")


@contextlib.contextmanager
def prometheus(folder, target):
    """Yields a function that gives the values of a query."""
    config = (EXAMPLES / "prometheus.yml").read_text().replace("127.0.0.1:3030", target).replace("15s", "1s")
    (folder / "prometheus.yml").write_text(config)
    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]

    def query(expression):
        try:
            answer = get(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}")
        except urllib.error.URLError as error:
            if getattr(error, "code", 503) != 503:  # else it is starting
                raise
            return []
        return [float(series["value"][1]) for series in json.loads(answer)["data"]["result"]]

    command = ["prometheus", *options, f"--web.listen-address={address}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield query
        finally:
            process.kill()


def test_every_query_of_the_dashboard_gets_data_from_a_real_prometheus(local, tmp_path):
    need_service(shutil.which("prometheus"), "prometheus")
    dashboard = (EXAMPLES / "dashboard.json").read_text()
    for variable, text in {"$deployment": "shop", "$node": ".*", "$__rate_interval": "5m", "$__range": "5m"}.items():
        dashboard = dashboard.replace(variable, text)
    expressions = [target["expr"] for panel in json.loads(dashboard)["panels"] for target in panel["targets"]]
    with ScriptedServer(default=REPLY) as server:
        app = local(shop(server))
        url = app.serve(port=0).url
        with prometheus(tmp_path, url.removeprefix("http://")) as query:
            wait_until(lambda: query("up") == [1])
            app.map(range(4), progress=False)
            wait_until(lambda: query('rigray_runs_total{status="succeeded"}') == [4])
            for expression in expressions:
                assert any(map(math.isfinite, query(expression))), expression
            assert query("sum(rigray_tokens_total)") == [60]
    check = subprocess.run(
        ["promtool", "check", "metrics"], input=get(f"{url}/metrics"), text=True, capture_output=True
    )
    assert check.returncode == 0, check.stderr
