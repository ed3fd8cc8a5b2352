"""What counts as one `once` call, which ends are unclear, and that nothing has such a call made again."""

import asyncio
import contextlib
import http.client
import smtplib
import socket
import subprocess
import threading
import urllib.request

import httpx2
import pytest

import rigray
from rigray import TopologyGraph
from rigray.spec.outcomes import is_unclear
from tests.support import wait_until

REPLIES = {
    "hangs up": b"",
    "cut short": b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf",
    "fails": b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n",
    "silent": None,
}


@pytest.fixture(params=REPLIES.values(), ids=REPLIES)
def broken_server(request):
    """Yields the URL of a server that reads one request, and does not say what came of it."""
    done = threading.Event()

    def serve():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            done.wait() if request.param is None else connection.sendall(request.param)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        done.set()


def with_urllib(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, b"x", timeout=0.2).read()


def with_httpx(url):
    return httpx2.post(url, content=b"x", timeout=0.2, trust_env=False, verify=False).raise_for_status()


@pytest.mark.parametrize("post", [with_urllib, with_httpx])
def test_a_request_that_was_sent_and_not_answered_is_unclear(broken_server, post):
    with pytest.raises((OSError, http.client.HTTPException, httpx2.HTTPError)) as raised:
        post(broken_server)
    assert is_unclear(raised.value)


@pytest.mark.parametrize("post", [with_urllib, with_httpx])
def test_a_refused_connection_is_a_plain_failure(post):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises((OSError, httpx2.HTTPError)) as raised:
            post(f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert not is_unclear(raised.value)


def test_a_command_that_is_timed_out_is_unclear():
    with pytest.raises(subprocess.TimeoutExpired) as raised:
        subprocess.run(["sleep", "600"], timeout=0.01)
    assert is_unclear(raised.value)


def test_a_mail_server_that_hangs_up_before_its_reply_is_unclear():
    mail = smtplib.SMTP(local_hostname="localhost")
    mail.sock, server = socket.socketpair()
    with server, pytest.raises(smtplib.SMTPServerDisconnected) as raised:  # noqa: PT012
        server.sendall(b"354 go on\r\n")
        server.shutdown(socket.SHUT_WR)
        mail.data("Your invoice")
    assert is_unclear(raised.value)


@pytest.mark.parametrize("whole_step", [True, False])
@pytest.mark.parametrize("end", ["hangs", "raises"])
def test_no_retry_or_fallback_follows_a_timeout(local, tally, whole_step, end):
    async def charge(x):
        tally.add("charge")
        await asyncio.sleep(600 if end == "hangs" else 0)
        raise RuntimeError("the bank's client gave up") from TimeoutError()

    async def work(x, ctx):
        return await ctx.once(charge, x)

    options = {"timeout": 0.3 if end == "hangs" else 60, "retries": 2, "on_error": "fallback", "fallback": {"value": 0}}
    options |= {"effect": "once"} if whole_step else {}
    app = local(TopologyGraph("pay").add_node("pay", charge if whole_step else work, **options))
    with pytest.raises(rigray.OutcomeUnknown):
        app.run()
    app.answer(app.pending()[0], "paid")
    assert (app.get_run(app.runs()[0].id).result(60), tally.marks()) == ("paid", ["charge"])


def cancel_while_unclear_and_resume(app):
    for _ in range(2):
        with pytest.raises(rigray.OutcomeUnknown):
            app.map([1], key="k")
        assert app.get_run(app.runs()[0].id).cancel()
        wait_until(lambda: app.runs("cancelled"))


def test_a_cancelled_run_s_unclear_call_is_not_made_again_when_its_batch_resumes(local, tally):
    def charge():
        tally.add("charge")
        raise TimeoutError

    async def work(x, ctx):
        return await ctx.once(charge)

    app = local(TopologyGraph.chain("pay", work))
    cancel_while_unclear_and_resume(app)
    assert tally.marks() == ["charge"]


def test_equal_calls_of_other_items_and_passes_are_other_calls(local, tally):
    async def each(x, ctx):
        await ctx.once(tally.add, "item")
        return x

    async def again(x, ctx):
        await ctx.once(tally.add, "pass")
        return x[1:]

    graph = TopologyGraph("equal").add_node("each", each, for_each=True).add_node("again", again)
    graph.add_edge("each", "again").add_edge("again", "again", condition="output != []", max_loops=5)
    local(graph.add_edge("again", "end")).run([7, 7, 7])
    assert (tally.count("item"), tally.count("pass")) == (3, 3)


def test_a_call_is_known_to_the_version_that_replaces_its_own(local, tally):
    async def old(x, ctx):
        await ctx.once(tally.add, "charge")
        await ctx.ask("Go on?")
        return "old"

    async def new(x, ctx):
        await ctx.once(tally.add, "charge")
        await ctx.ask("Go on?")
        return "new"

    app = local(TopologyGraph("swapped").add_node("work", old))
    run = app.submit()
    wait_until(lambda: run.status == "parked")
    app.swap("work", new, withdraw=True)
    app.answer(app.pending()[0], True)
    assert (run.result(60), tally.marks()) == ("new", ["charge"])


def test_a_failed_run_ends_only_when_its_once_call_has(local, tally):
    async def charge(x):
        tally.add("begun")
        await tally.gate()
        tally.add("charged")

    async def fail(x):
        await asyncio.to_thread(tally.wait_for, "begun")
        raise ValueError

    app = local(TopologyGraph("both").add_node("charge", charge, effect="once").add_node("fail", fail))
    run = app.submit()
    wait_until(lambda: app.status().nodes["fail"].versions[0].errors)
    assert run.status == "running"
    tally.open()
    with pytest.raises(rigray.RunFailed, match="ValueError"):
        run.result(60)
    assert tally.marks() == ["begun", "charged"]


@pytest.mark.parametrize("blocks", [False, True])
def test_a_step_that_words_its_question_anew_each_time_has_diverged(local, blocks):
    def ask(x, ctx):
        return ctx.ask(f"Go on, at try {ctx.attempt}?")

    async def work(x, ctx):
        return await ask(x, ctx)

    app = local(TopologyGraph.chain("restless", ask if blocks else work))
    run = app.submit()
    for _ in range(2):
        wait_until(lambda: run.status == "parked")
        app.answer(app.pending()[0], True)
    with pytest.raises(rigray.RunFailed, match="a different question each time") as failed:
        run.result(60)
    assert failed.value.code == "diverged"


def test_a_step_whose_slower_tasks_have_yet_to_use_their_answers_has_not_diverged(local, tally):
    async def work(x, ctx):
        async def slowly(prompt):
            await (tally.gate() if ctx.attempt > 1 else asyncio.sleep(0))
            return await ctx.ask(prompt)

        return await asyncio.gather(ctx.ask("First?"), slowly("This?"), slowly("That?"))

    def answer(prompt):
        wait_until(lambda: run.status in ("parked", "failed"))
        for question in [question for question in app.pending() if question.prompt == prompt]:
            app.answer(question, prompt)

    app = local(TopologyGraph.chain("reviews", work))
    run = app.submit()
    for prompt in ("This?", "That?", "First?"):
        answer(prompt)
    tally.open()
    assert run.result(60) == ["First?", "This?", "That?"]


@pytest.mark.parametrize("ends", ["before the new call", "after the new call"])
def test_a_spoke_that_was_called_off_and_is_called_again_does_not_pay_again(local, tally, ends):
    async def charge():
        tally.add("charge")
        await tally.gate()
        return "paid"

    async def pay(x, ctx):
        return await ctx.once(charge)

    async def middle(x, ctx):
        paying = asyncio.create_task(ctx.call("pay", x))
        await asyncio.to_thread(tally.wait_for, "charge")
        if ctx.attempt == 1:
            raise RuntimeError("with its call still open")
        await asyncio.sleep(0.05)
        tally.open()
        return await paying

    async def top(x, ctx):
        with contextlib.suppress(rigray.CallFailed):
            return await ctx.call("middle", x)
        if ends == "before the new call":
            tally.open()
            await asyncio.sleep(0.05)
        raise RuntimeError("again")

    graph = TopologyGraph("nested").add_node("top", top, retries=1, retry_delay=0).add_edge("start", "top")
    graph.add_node("middle", middle).add_node("pay", pay).add_call("top", "middle").add_call("middle", "pay")
    assert (local(graph).run(timeout=60), tally.marks()) == ("paid", ["charge"])


def test_a_spoke_s_unclear_call_is_not_made_again_when_its_cancelled_run_is_reopened(local, tally):
    async def pay(x):
        tally.add("charge")
        raise TimeoutError

    async def hub(x, ctx):
        return await ctx.call("pay", x)

    app = local(TopologyGraph.hub("shop", hub, [pay]).swap("pay", effect="once"))
    cancel_while_unclear_and_resume(app)
    assert tally.marks() == ["charge"]


@pytest.mark.parametrize("cancels", [False, True])
def test_a_call_that_is_given_up_before_it_is_allowed_is_not_unclear(local, tally, cancels):
    async def work(x, ctx):
        paying = asyncio.create_task(ctx.once(tally.add, "charge"))
        await asyncio.sleep(0)
        if cancels:
            paying.cancel()
            await asyncio.sleep(0.05)
        raise ValueError("for another reason")

    app = local(TopologyGraph.chain("early", work))
    with pytest.raises(rigray.RunFailed) as failed:
        app.run()
    assert (failed.value.code, tally.marks(), app.pending()) == ("node_error", [], [])
