"""The workbench, driven in headless Chromium."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

import rigray
from rigray.server.passes import workbench_link
from tests.observe.test_masking import CONTACT, bounce, finding
from tests.server.calling import Caller
from tests.support import wait_until

MARKUP = '<img src=x onerror="alert(1)"><b id="injected">&amp;</b></pre></text>'


def double(number):
    return number * 2


def check(number):
    if number == 26:
        raise ValueError("13 is unlucky")
    return number


def numbers():
    return (
        rigray.TopologyGraph("numbers")
        .add_node("double", double)
        .add_node("check", check, retries=1, retry_delay=0)
        .add_edge("double", "check")
    )


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def confirm(page, name, reason=None):
    press(page, name)
    dialog = page.get_by_role("dialog")
    if reason:
        dialog.get_by_label("Reason").fill(reason)
    press(dialog, name)
    expect(dialog).to_have_count(0)


def test_a_run_is_started_from_the_fields_of_its_input(page, visit, local):
    api = {"path": "/greet", "input": {"name": "string", "times": "integer"}}
    app = local(
        rigray.TopologyGraph("greeter", api=api).add_node(
            "greet", type="template", template="{{ input.name }} × {{ input.times }}"
        )
    )
    visit(app, "runs")
    page.get_by_role("link", name="Start one").click()
    page.get_by_label("name").fill("Ada")
    page.get_by_label("times").fill("many")
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("times is not JSON")
    page.get_by_label("times").fill("9007199254740993")
    page.get_by_label("Session").fill("chat-1")
    press(page, "Start")
    expect(page.locator(".value", has_text="Run output")).to_contain_text("Ada × 9007199254740993")
    expect(page.locator(".value", has_text="Run input")).to_contain_text('"times": 9007199254740993')
    assert [run.session for run in app.runs()] == ["chat-1"]


def test_a_failed_step_is_found_inspected_and_forked_after_a_fix(page, visit, local):
    app = local(numbers())
    app.map(range(15), return_exceptions=True)
    [failed] = app.runs("failed")
    visit(app, "runs")
    expect(page.locator("tbody tr")).to_have_count(15)
    page.get_by_label("Search").fill("check")
    press(page, "Search")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=failed.id).click()
    inspector = page.locator(".inspector")
    expect(page.locator("svg .node.failed.selected")).to_have_attribute("data-node", "check")
    expect(page.locator("svg .edge.taken")).to_have_count(1)
    expect(inspector.locator(".value pre")).to_have_text("26")
    expect(inspector.get_by_text("Attempt 2")).to_be_visible()
    expect(page.locator(".track [data-status=failed]")).to_have_count(2)
    inspector.get_by_text("Traceback").first.click()
    expect(inspector.get_by_role("alert").first).to_contain_text('raise ValueError("13 is unlucky")')
    page.locator("svg [data-node=double]").click()
    expect(inspector.locator(".value pre")).to_have_text(["13", "26"])
    app.swap("check", double)
    page.locator(".waterfall").get_by_role("button", name="check").click()
    confirm(page, "Fork from here")
    expect(page.locator(".value", has_text="Run output")).to_contain_text("52")


def test_questions_are_answered_and_typing_outlasts_a_refresh(page, visit, local):
    graph = rigray.TopologyGraph("desk")
    graph.add_node("approve", type="human", prompt="Refund {{ input }}?", response_schema="boolean")
    schema = {"text": "string", "days": {"type": "integer", "minimum": 1}}
    graph.add_node("reply", type="human", prompt="What shall we say?", response_schema=schema)
    app = local(graph.add_edge("approve", "reply", condition="not output"))
    run = app.submit("order 7")
    visit(app, "questions")
    expect(page.get_by_text("Refund order 7?")).to_be_visible()
    press(page, "No")
    page.get_by_label("text").fill("Sorry")
    page.get_by_label("days").fill("0")
    press(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("days")
    other = app.submit("order 8")
    expect(page.get_by_text("Refund order 8?")).to_be_visible()
    page.get_by_label("days").fill("3")
    press(page, "Send")
    assert run.result(60) == {"text": "Sorry", "days": 3}
    expect(page.get_by_text("What shall we say?")).to_have_count(0)
    page.get_by_role("link", name=other.id).click()
    confirm(page, "Cancel run")
    assert other.status == "cancelled"


@pytest.mark.parametrize(("button", "state", "output"), [("Abort", "aborted", "old"), ("Promote", "promoted", "new")])
def test_a_canary_is_compared_and_decided(page, visit, local, button, state, output):
    app = local(rigray.TopologyGraph("words").add_node("say", type="template", template="old"))
    rollout = app.canary("say", patch={"template": "new"}, weight=0.5)
    outputs = app.map(range(40))
    visit(app)
    expect(page.locator("svg .badge")).to_have_text("canary 50%")
    page.get_by_role("link", name="Compare versions").click()
    steps = page.get_by_role("row", name="Steps").get_by_role("cell")
    expect(steps).to_have_text(["Steps", str(outputs.count("old")), str(outputs.count("new"))])
    confirm(page, button, "because")
    assert (rollout.wait(60), set(app.map(range(20)))) == (state, {output})
    assert app.history()[0].reason == "because"
    page.get_by_role("link", name="Revisions").click()
    expect(page.locator(".diff").first.locator("del").last).to_be_visible()


def test_the_topology_shows_a_full_pool_and_its_queue(page, visit, local, tally):
    async def hold(value):
        await tally.gate()

    app = local(rigray.TopologyGraph("held").add_node("hold", hold, pool=2))
    visit(app)
    runs = [app.submit(number) for number in range(5)]
    expect(page.locator("svg .note")).to_have_text("2/2 busy · 3 queued")
    page.evaluate("id => location.hash = `#/runs/${id}`", runs[-1].id)
    expect(page.locator(".card", has_text="Waiting for")).to_contain_text("hold")
    tally.open()
    expect(page.locator("h1 .status")).to_have_text("succeeded")


def test_a_dead_letter_is_redriven_or_dropped_and_a_revision_restored(page, visit, local):
    events = {"sources": [{"type": "webhook", "path": "/hook"}], "retry": {"max_attempts": 1}}
    app = local(rigray.TopologyGraph("inbox", events=events).add_node("take", double))
    app.swap("take", check)
    server = visit(app, "letters")
    expect(page.get_by_text("No dead letters")).to_be_visible()
    for _ in range(2):
        Caller(server.url).post("/hook", 26)
    expect(page.locator("tbody tr")).to_have_count(2)
    page.locator("tbody a").first.click()
    confirm(page, "Drop")
    page.get_by_role("link", name="Revisions").click()
    confirm(page, "Roll back to this")
    page.get_by_role("link", name="Dead letters").click()
    page.locator("tbody a").click()
    expect(page.get_by_role("alert")).to_contain_text("13 is unlucky")
    confirm(page, "Redrive afresh")
    expect(page.locator(".value", has_text="Run output")).to_contain_text("52")
    assert app.dead_letters() == []


def test_markup_is_text_on_every_page(page, visit, local):
    def fail(value):
        raise ValueError(value)

    events = {"sources": [{"type": "webhook", "path": "/hook"}], "retry": {"max_attempts": 1}}
    graph = rigray.TopologyGraph("markup", events=events).add_node("fail", fail)
    graph.add_node("ask", type="human", prompt="{{ input }}", response_schema={"enum": [MARKUP]})
    graph.add_edge("ask", "fail", condition=f"output != '{MARKUP}!'")
    app = local(graph)
    app.canary("fail", patch={"description": MARKUP, "timeout": 9}, weight=1, reason=MARKUP)
    server = visit(app)
    Caller(server.url).post("/hook", MARKUP)
    run = app.submit(MARKUP, session=MARKUP, idempotency_key=MARKUP)
    wait_until(lambda: len(app.pending()) == 2)
    for question in app.pending():
        app.answer(question.id, MARKUP)
    with contextlib.suppress(rigray.RunFailed):
        run.result(60)
    app.submit(MARKUP)
    [letter] = wait_until(app.dead_letters)
    for where in (
        "topology",
        "runs",
        f"runs/{run.id}",
        "questions",
        "rollouts",
        "revisions",
        "letters",
        f"letters/{letter.id}",
    ):
        page.goto("about:blank")
        page.goto(f"{server.url}/workbench/#/{where}")
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img, #injected").count() == 0


def test_a_link_signs_in_once_and_the_token_stays_out_of_the_browser(page, local):
    app, requests = local(numbers()), []
    server = app.serve(0)
    page.on("request", requests.append)
    page.goto(link := workbench_link(server.url, server.token))
    expect(page.locator("svg .node")).to_have_count(2)
    assert page.url == f"{server.url}/workbench/"
    press(page, "Sign out")
    page.goto(link)
    expect(page.get_by_text("That link has been used")).to_be_visible()
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("not this server's")
    page.get_by_label("Token").fill(server.token)
    press(page, "Sign in")
    expect(page.locator("svg .node")).to_have_count(2)
    assert server.token not in link + page.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")
    assert all(request.url.startswith(server.url) and server.token not in request.url for request in requests)
    assert not any(request.headers.get("referer") for request in requests)


def test_a_missing_run_and_a_lost_server_are_explained(page, visit, local):
    app = local(numbers())
    visit(app, "runs/nothing")
    expect(page.get_by_role("alert")).to_contain_text('there is no run "nothing"')
    press(page, "Theme")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")
    app.shutdown()
    expect(page.get_by_role("alert")).to_have_text(re.compile("may be out of date"))


def test_a_marked_value_is_on_no_page(page, visit, local):
    graph = finding().add_node("confirm", type="human", prompt="Write to {{ value }}?").add_edge("find", "confirm")
    app = local(graph.add_node("bounce", bounce, on_error="continue").add_edge("find", "bounce"))
    run = app.submit("Kim")
    wait_until(lambda: app.pending() and run.detail().warnings)
    replies = []
    page.on("requestfinished", lambda request: replies.append(request.response()))
    server = visit(app, f"runs/{run.id}")
    expect(page.get_by_text("mail to [redacted] bounced").first).to_be_visible()
    assert CONTACT not in page.content()
    page.goto(f"{server.url}/workbench/#/questions")
    expect(page.get_by_text("Write to [redacted]?")).to_be_visible()
    assert not [reply.url for reply in replies[:] if "/v1/" in reply.url and CONTACT in reply.text()]


def test_a_click_is_not_lost_to_a_refresh_between_press_and_release(page, visit, local):
    visit(app := local(numbers()), "topology")
    page.get_by_role("button", name="double", exact=True).last.click()
    page.get_by_role("link", name="Failed runs").hover()
    page.mouse.down()
    app.run(1)
    with contextlib.suppress(AssertionError):  # time for the redraw, which must not come
        expect(page.locator("tbody tr").first).to_contain_text("ms", timeout=2500)
    page.mouse.up()
    expect(page).to_have_url(re.compile("#/runs"))
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()
