"""A call that waits for a run does not wait in silence while the run waits for a person."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import rigray
from tests.support import wait_until


@pytest.fixture
def said(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.name == "rigray.questions"]


def desk(**keys):
    return rigray.TopologyGraph("desk").add_node("approve", type="human", prompt="Pay {{ value }}?", **keys)


def test_a_blocking_run_says_what_it_waits_for_at_each_question(local, said):
    app = local(desk().add_node("confirm", type="human", prompt="Really?").add_edge("approve", "confirm"))
    output = ThreadPoolExecutor().submit(app.run, "5\x1b[2K")
    for count, prompt in enumerate([r"""node "approve": 'Pay 5\x1b[2K?'""", "'Really?'"], 1):
        wait_until(lambda count=count: len(said()) == count)
        [question] = app.pending()
        assert prompt in said()[-1]
        assert f"rigray answer {question.id} ANSWER" in said()[-1]
        app.answer(question, "yes")
    assert (output.result(), len(said())) == ("yes", 2)


def test_waiting_for_a_run_that_has_asked_already_says_so_too(local, said):
    app = local(desk())
    run = app.submit(5)
    question_id = next(update.text for update in run.stream() if update.kind == "question")
    assert said() == []
    output = ThreadPoolExecutor().submit(run.result)
    assert question_id in wait_until(said)[0]
    app.answer(question_id, "yes")
    assert output.result() == "yes"


def test_a_batch_of_many_questions_says_it_once(local, said):
    app = local(desk(for_each=True))
    outputs = ThreadPoolExecutor().submit(app.map, [[1, 2, 3]] * 10)
    wait_until(lambda: len(app.pending()) == 30 and said())
    for question in app.pending():
        app.answer(question, "yes")
    assert (outputs.result(), len(said())) == ([["yes"] * 3] * 10, 1)
