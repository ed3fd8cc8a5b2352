"""One suite for the SQLite and the pgvector store."""

import contextlib
import datetime
import math
import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock
import numpy as np
import pytest

import rigray
from rigray.journal.database import open_database
from rigray.memory import pgvector, sqlite, tables
from rigray.memory.chunks import Chunk
from rigray.memory.store import Document, EmbeddingChanged, Filter
from rigray.testing import Fault
from tests.models.real import embedding_model

FACTS = {
    "refunds": "Refunds are paid within five working days.",
    "shipping": "Parcels leave the warehouse before noon.",
    "passwords": "A forgotten password is reset by email.",
}


def fill(memory, facts=FACTS):
    for source, text in facts.items():
        memory.add(text, source=source)
    return memory


def sources(passages):
    return [passage["source"] for passage in passages]


def texts(passages):
    return [passage["text"] for passage in passages]


def raw_database(memories):
    store = memories.store
    place = store.get("url", ".rigray/memory/notes.sqlite")
    return contextlib.closing(open_database(place, f"memory:{store.get('collection')}", create=True))


def test_the_best_passage_comes_first_with_its_score_and_metadata(memory):
    fill(memory).add("# Returns\nUse the label.", source="r.md", version="2", metadata={"tags": ["a"]}, markdown=True)
    found = memory.search("How do I return it? Is there a label?")
    assert found[0] == {
        "text": "Use the label.", "score": found[0]["score"], "source": "r.md", "heading": "Returns", "version": "2",
        "position": 0, "expires": None, "metadata": {"tags": ["a"]},
    }  # fmt: skip
    scores = [passage["score"] for passage in found]
    assert scores == sorted(scores, reverse=True)
    assert 0.3 < scores[0] <= 1
    assert sources(memory.search("return label", min_score=0.3)) == ["r.md"]
    assert len(memory.search("refund parcel password", top_k=2)) == 2


def test_words_are_found_in_any_script_without_a_model(memories, server):
    facts = {
        "zh": "退款将在五个工作日内到账。", "zh2": "这款猫粮今天发货，型号SKU42。", "ja": "パスワードを再設定します",
        "ko": "환불은 오일 안에 됩니다", "fr": "Le CAFÉ est à la Straße", "ru": "Возврат денег", "hi": "किताब वापस करें",
        "th": "คืนเงินภายในห้าวัน", "code": "call reset_token on ERR-4711", **FACTS,
    }  # fmt: skip
    memory = fill(memories.open(), facts)
    only = {
        "退款": "zh", "猫": "zh2", "ｓｋｕ４２": "zh2", "パスワード": "ja", "환불": "ko",
        "cafe strasse": "fr", "ВОЗВРАТ": "ru",
        "किताब": "hi", "คืนเงิน": "th", "err-4711": "code", "token": "code", "what is a refund": "refunds",
    }  # fmt: skip
    assert {query: sources(memory.search(query)) for query in only} == {query: [name] for query, name in only.items()}
    assert sources(memory.search("请问退款多久能到账？"))[0] == "zh"
    assert memory.search("what is the zebra") == []
    assert server.embedding_requests == []


def test_a_query_is_never_syntax(memory):
    fill(memory)
    for query in (
        '"refunds',
        "NOT refunds",
        "text:refunds*",
        "refunds' OR 1=1 --",
        "!refunds & (",
        "refunds\0 ? $1 %s",
    ):
        assert sources(memory.search(query))[0] == "refunds", query
    for query in ("", " ", "*", '""', "()"):
        assert memory.search(query, min_score=0.3) == []


def test_a_source_is_replaced_and_an_unchanged_one_is_not_embedded_again(memory, server):
    fill(memory)
    asked = len(server.embedding_requests)
    assert memory.add(FACTS["refunds"], source="refunds", metadata={"team": "a"}).unchanged == 1
    assert len(server.embedding_requests) == asked
    assert sources(memory.search("refunds", metadata={"team": "a"})) == ["refunds"]
    memory.add("Refunds take a month.", source="refunds")
    assert texts(memory.search("refunds paid in five days", source="refunds")) == ["Refunds take a month."]
    assert memory.search("refunds", metadata={"team": "a"}) == []
    assert len(memory.documents()) == 3


def test_the_version_added_last_is_searched_unless_another_is_named(memory):
    for version in ("9", "10"):
        memory.add(f"The fee is {version} euros.", source="fees", version=version)
    assert texts(memory.search("fee")) == ["The fee is 10 euros."]
    assert texts(memory.search("fee", version=9)) == ["The fee is 9 euros."]
    assert len(memory.search("fee", version=["9", "10"])) == 2
    assert [entry["status"] for entry in memory.documents()] == ["superseded", "current"]
    assert memory.remove("fees", version="10") == 1
    assert texts(memory.search("fee")) == ["The fee is 9 euros."]


def test_what_has_expired_is_not_found_and_revives_no_older_version(memory):
    memory.add("An old offer.", source="a", version="1")
    memory.add("A past offer.", source="a", version="2", expires="2020-01-31")
    memory.add("A present offer.", source="b", expires=datetime.timedelta(days=1))
    assert sources(memory.search("offer")) == ["b"]
    [past] = memory.search("offer", source="a", include_expired=True)
    assert (past["text"], past["expires"]) == ("A past offer.", "2020-01-31T00:00:00+00:00")


def test_a_filter_finds_its_passages_below_hundreds_of_better_ones(memory):
    memory.add("\n".join(f"# {number}\nrefund refund" for number in range(300)), source="a%/loud", markdown=True)
    memory.add("One refund, among many other quite unrelated words.", source="a_/quiet", metadata={"team": [7, "x"]})
    for only in ({"source": "a_/"}, {"source": ["a_/quiet", "no"]}, {"metadata": {"team": "7"}}):
        assert sources(memory.search("refund", **only)) == ["a_/quiet"]
    for only in ({"source": "a_"}, {"source": "A_/"}, {"source": ""}, {"source": []}, {"metadata": {"team": None}}):
        assert memory.search("refund", **only) == []


def test_each_write_is_seen_by_the_next_read_of_another_connection(memories, model):
    reader, writer = memories.open(model), memories.open(model)
    assert reader.search("code") == []
    for code in ("red", "green"):
        writer.add(f"The code is {code}.", source="code")
        assert texts(reader.search("code")) == [f"The code is {code}."]
    writer.remove("code")
    assert reader.search("code") == []


def test_writers_that_start_together_lose_nothing(memories, model):
    writers = [memories.open(model) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: fill(writers[n], {f"{n}-{i}": f"shared note {i}" for i in range(4)}), range(4)))
    assert len(set(sources(writers[0].search("shared", top_k=100)))) == 16


def test_scores_are_bm25_after_any_changes_and_across_blocks(memories):
    memory, chance, stored = memories.open(), random.Random(1), {}
    for _ in range(8):
        passages = [[f"w{int(chance.paretovariate(0.6))}" for _ in range(chance.randint(1, 9))] for _ in range(700)]
        stored[source := chance.choice("abc")] = passages
        memory.add("".join(f"# .\n{' '.join(words)}\n" for words in passages), source=source, markdown=True)
    assert memory.documents()[-1]["id"] > tables.BLOCK
    memory.remove(min(stored))
    del stored[min(stored)]
    counts = [Counter(words) for passages in stored.values() for words in passages]
    mean = sum(count.total() for count in counts) / len(counts)
    having = {word: sum(word in count for count in counts) for word in ("w1", "w2", "w9")}
    weights = {word: math.log(1 + (len(counts) - n + 0.5) / (n + 0.5)) for word, n in having.items()}

    def score(count):
        damping = 1.2 * (0.25 + 0.75 * count.total() / mean)
        return math.tanh(
            sum(w * 2.2 * count[t] / (count[t] + damping) for t, w in weights.items()) / sum(weights.values())
        )

    found = memory.search("w1 w2 w9", top_k=40)
    assert [p["score"] for p in found] == pytest.approx(sorted(map(score, counts), reverse=True)[:40], abs=2e-4)
    assert all(p["text"].split() == stored[p["source"]][p["position"]] for p in found)


@pytest.mark.parametrize(("before", "after"), [("small", "other"), ("small", None), (None, "small")])
def test_another_embedding_model_is_an_error_until_the_memory_is_reindexed(memories, before, after):
    old, new = fill(memories.open(before)), memories.open(after)
    for use in (lambda: new.search("refund"), lambda: new.add("More.")):
        with pytest.raises(EmbeddingChanged, match=r'"small".*rigray memory reindex'):
            use()
    assert sources(old.search("refunds"))[0] == "refunds"
    assert new.reindex() == 3
    assert sources(new.search("refunds"))[0] == "refunds"
    with pytest.raises(EmbeddingChanged):
        old.search("refund")


def test_another_dimension_under_the_same_name_is_an_error_unless_the_memory_is_empty(memories, server):
    memory = fill(memories.open("small"))
    memory.search("refund")
    server.embed = lambda text: [1.0, 2.0, 3.0]
    for use in (lambda: memory.search("refund"), lambda: memory.add("More.")):
        with pytest.raises(EmbeddingChanged, match=r"256 dimensions.*3 dimensions"):
            use()
    assert memory.clear() == 3
    assert sources(fill(memory).search("refund"))[0] == "refunds"


def test_a_failed_embedding_leaves_the_earlier_text_in_place(memories, server):
    memory, working = fill(memories.open("small")), server.embed
    server.embed = lambda text: Fault(400, "too long")
    with pytest.raises(rigray.RigrayError, match="too long"):
        memory.add("Refunds take a month.", source="refunds")
    server.embed = working
    assert texts(memory.search("refunds", top_k=1)) == [FACTS["refunds"]]


def test_a_newer_format_is_refused_untouched(memories):
    memory = fill(memories.open())
    with raw_database(memories) as database:
        database.execute("UPDATE rigray_memory SET format = format + 1")
        before = [database.query(f"SELECT * FROM {table}") for table in ("rigray_memory", "documents")]
        for use in (lambda: memory.search("refund"), lambda: memories.open().add("More."), memory.clear):
            with pytest.raises(rigray.StoreError, match=f"format {tables.FORMAT + 1}.*Upgrade"):
                use()
        assert [database.query(f"SELECT * FROM {table}") for table in ("rigray_memory", "documents")] == before


def test_removing_everything_leaves_no_text_or_index(memories, model):
    fill(memories.open(model)).clear()
    with raw_database(memories) as database:
        for table in ("documents", "passages", "postings", "blocks", "labels", *["vectors"] * bool(model)):
            assert database.query(f"SELECT count(*) FROM {table}") == [(0,)]


def test_the_real_model_finds_by_meaning_what_keywords_miss(memories):
    real = embedding_model()
    questions = {
        "When do I get my money back?": "refunds",
        "I cannot log in": "passwords",
        "package dispatch": "shipping",
    }
    assert not any(map(fill(memories.open()).search, questions))
    memory = memories.open(real)
    memory.reindex()
    assert {question: sources(memory.search(question))[0] for question in questions} == questions
    assert sources(memory.search("I cannot log in to my account. " * 200))[0] == "passwords"


@pytest.mark.parametrize("memories", ["pgvector"], indirect=True)
def test_a_restart_of_postgres_goes_unnoticed(memories, postgres):
    memory = fill(memories.open("small"))
    postgres.restart()
    assert sources(memory.search("refunds"))[0] == "refunds"


@pytest.mark.parametrize("memories", ["sqlite"], indirect=True)
class TestSqliteFile:
    def test_reading_creates_nothing_and_writing_is_private(self, memories):
        assert memories.open().search("anything") == memories.open().documents() == []
        assert os.listdir() == []
        fill(memories.open())
        assert Path(".rigray/memory/notes.sqlite").stat().st_mode & 0o077 == 0
        assert Path(".rigray/.gitignore").exists()

    def test_a_reader_follows_a_file_that_is_made_anew(self, memories):
        reader = fill(memories.open("small"))
        reader.search("refunds")
        for file in Path(".rigray/memory").iterdir():
            file.unlink()
        memories.open("small").add("Refunds are instant.")
        assert texts(reader.search("refunds")) == ["Refunds are instant."]

    def test_a_file_that_is_something_else_is_left_alone(self, memories):
        with contextlib.closing(open_database("other.db", create=True)) as database:
            database.execute("CREATE TABLE documents (precious)")
        Path("notes.txt").write_text("Not a database, though long enough to have been one. " * 20)
        for path in map(Path, ("other.db", "notes.txt")):
            before = path.read_bytes()
            with pytest.raises(rigray.BadInput, match=path.name):
                memories.open(path=path.name).add("More.")
            assert path.read_bytes() == before

    @pytest.mark.parametrize(
        ("use", "message"),
        [
            (lambda memory: memory.search("x" * 30_000), "may have 20,000"),
            (lambda memory: memory.search("x", top_k=0), "top_k"),
            (lambda memory: memory.search("\ud800"), "the query"),
            (lambda memory: memory.search("x", source={"a": 1}), "source must be text"),
            (lambda memory: memory.add(b"x"), "holds text"),
            (lambda memory: memory.add("x", expires=1893456000), "expires must be"),
            (lambda memory: memory.add("x", expires="01/02/2030"), "expires must be"),
            (lambda memory: memory.add("x", metadata=["a"]), "metadata must be"),
            (lambda memory: memory.remove("shipping", "refund"), 'Did you mean "refunds"'),
        ],
    )
    def test_bad_arguments_are_refused_and_change_nothing(self, memories, use, message):
        memory = fill(memories.open())
        with pytest.raises(rigray.BadInput, match=message):
            use(memory)
        assert len(memory.documents()) == 3


def embedded(source, vectors):
    vectors = np.array(vectors, np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return Document(source, [Chunk("", source)] * len(vectors), vectors=vectors)


def test_far_passages_are_found_after_all_the_near_ones_are_removed(database):
    near = embedded("near", [[1, n / 1000, n % 7 / 1000] for n in range(300)])
    with contextlib.closing(pgvector.open_store("removed", {"url": database, "collection": None})) as store:
        store.put([embedded("far", [[0, 1, 0]]), near], "small")
        store.remove([entry["id"] for entry in store.entries() if entry["source"] == "near"])
        assert sources(store.search("other", near.vectors[0], "small", 5, Filter())) == ["far"]


def test_embeddings_too_wide_for_pgvector_are_refused(database):
    with contextlib.closing(pgvector.open_store("wide", {"url": database, "collection": None})) as store:
        with pytest.raises(rigray.BadInput, match="16,001 dimensions"):
            store.put([embedded("a", [[1] * (pgvector.MAX_DIMENSION + 1)])], "huge")
        store.put([embedded("a", [[1] * pgvector.MAX_DIMENSION])], "large")
        assert len(store.entries()) == 1


def test_writers_of_a_sqlite_memory_exclude_each_other_beyond_their_transactions():
    class Watched(sqlite.SqliteStore):
        def add_vectors(self, database, rows):
            filelock.FileLock("notes.sqlite.lock", timeout=0).acquire()

    with contextlib.closing(Watched("notes", "notes.sqlite")) as store:
        with pytest.raises(rigray.RigrayError, match="could not be acquired"):
            store.put([embedded("a", [[1, 0]])], "small")
        assert store.is_empty()


def test_a_retriever_need_not_name_the_only_memory(local):
    def graph(*names):
        memories = {name: {"type": "sqlite"} for name in names}
        return rigray.TopologyGraph("desk", memory=memories).add_node("search", type="retriever")

    with rigray.open_memory(graph("notes")) as memory:
        fill(memory)
    assert sources(local(graph("notes")).run("refund")) == ["refunds"]
    for names, problem in [((), "has no memory"), (("a", "b"), "Name one of them: a, b")]:
        with pytest.raises(rigray.InvalidTopology, match=problem):
            local(graph(*names))
