"""Drives the real core and journal through a random history, and checks the guarantees all the way."""

import copy
import itertools
import types
from collections import Counter

import msgspec

from rigray.core import restore
from rigray.core.engine import FINISHED, Engine
from rigray.core.records import Attempted, Header
from rigray.core.state import Run
from rigray.journal.sqlite import IN_MEMORY, SqliteDatabase
from rigray.journal.writer import Journal
from rigray.runtime.revisions import withdrawals
from rigray.runtime.stored import Stored
from rigray.spec.messages import Report, Result, Work
from rigray.spec.revision import Change
from rigray.spec.values import decode, encode
from rigray.topology.freeze import freeze
from tests.core import reference
from tests.core.actors import Actor

TANGLED = 0.1


class Scenario:
    """A random topology, and the revisions that edits will make of it."""

    def __init__(self, chance):
        self.shape = (reference.tangled_shape if chance.random() < TANGLED else reference.random_shape)(chance)
        graph, versions = self.shape.graph(), Counter()
        self.revisions = [(freeze(graph).revision, {})]
        plain = [node.id for node in (*self.shape.nodes.values(), *self.shape.spokes.values()) if not node.child]
        id = plain and chance.choice(plain)
        for _ in range(2 if plain else 0):
            if "candidate" in graph.node(id):
                chance.choice([graph.abort, graph.promote])(id)
            elif chance.random() < 0.5:
                versions[id] += 1
                graph.swap(id, separator=str(versions[id]))
            else:  # a canary that does the same, so that falling back changes no output
                graph.canary(id, timeout=10**6 + len(self.revisions), weight=0.5).node(id)["candidate"]["salt"] = "salt"
            self.revisions.append((freeze(graph).revision, dict(versions)))


class World:
    """Stands where the scheduler and its fleet do."""

    def __init__(self, scenario, chance):
        self.scenario, self.shape, self.chance = scenario, scenario.shape, chance
        self.fleet = types.SimpleNamespace(is_active=True)
        self.database = SqliteDatabase(IN_MEMORY, create=True)
        self.actors, self.inputs, self.cancelled = {}, {}, set()
        self.effects, self.stumbled, self.endings, self.succeeded = Counter(), set(), Counter(), set()
        self.now, self.kills_left, self.is_calm = 1000.0, 2, False
        self.ids = map(str, itertools.count())
        self.start()
        self.edit()

    # The scheduler.

    def start(self):
        self.journal = Journal(self.database, "sim")
        self.engine = Engine(self.journal.last_run_number())
        self.store, self.received, self.later = Stored(self), Counter(), []
        self.stir()
        runs = self.store.load_unfinished()
        for actor in list(self.actors.values()):
            if actor.version.id in self.engine.catalog.lanes:
                self.engine.worker_joined(actor.hello())
                while actor.outbox and self.chance.random() < 0.7:
                    self.receive(actor)
            else:
                del self.actors[actor.id]
        for run in runs:
            self.engine.activate(run)

    def stir(self):
        self.engine.now = self.now

    def after_commit(self, action, *arguments, again=False):
        self.later.append((action, arguments))

    def receive(self, actor):
        message = actor.outbox.popleft()
        self.received[actor] += isinstance(message, Result | Report)
        for _ in range(1 + (not self.is_calm and isinstance(message, Result | Report) and self.chance.random() < 0.1)):
            self.engine.receive(self.engine.workers[actor.id], message)

    def tick(self, *, crash_before_acting=False):
        engine, store = self.engine, self.store
        if store.next_wake <= self.now:
            store.wake_due()
        engine.advance()
        while engine.fetches:
            store.fetch_children()
            engine.advance()
        commands = engine.flush()
        for run in commands.touched:
            self.succeeded |= {(run.id, r.step) for r in run.log if isinstance(r, Attempted) and r.failure is None}
        self.journal.commit(commands, self.now)
        self.endings.update(run.id for run in commands.statuses if run.status in FINISHED and not run.header.parent)
        if self.chance.random() < 0.1:
            self.check_recovery()
        if crash_before_acting:
            self.start()
            return
        for actor, count in self.received.items():
            for _ in range(count):
                actor.unacknowledged.popleft()
        self.received.clear()
        for id, messages in commands.sends.items():
            for message in messages if id in self.actors else ():
                assert not isinstance(message, Work) or (message.run, message.step) not in self.succeeded
                self.actors[id].inbox.append(copy.deepcopy(message) if getattr(message, "recorded", 0) else message)
        store.committed(commands)
        later, self.later = self.later, []
        for action, arguments in later:
            action(*arguments)
        for id in commands.kills:
            self.lose(id)
        self.reconcile()

    def reconcile(self):
        catalog = self.engine.catalog
        catalog.forget_unused()
        wanted = catalog.wanted()
        for lane in list(catalog.lanes.values()):
            for worker in lane.workers[wanted.get(lane.id, 0) :]:
                self.engine.steps.attempts.retire(worker)
            for _ in range(wanted.get(lane.id, 0) - len(lane.workers)):
                actor = self.actors[id] = Actor(self, id := next(self.ids), lane)
                self.engine.worker_joined(actor.hello())

    def lose(self, id):
        if self.actors.pop(id, None):
            self.engine.worker_lost(self.engine.workers[id])

    # What happens to it. Requests see an up-to-date journal, as they do in the scheduler.

    def submit(self):
        id = f"run{len(self.inputs)}"
        self.inputs[id] = self.chance.randrange(1000)
        self.engine.accept(Header(id, encode(self.inputs[id]), self.now))

    def edit(self):
        catalog = self.engine.catalog
        if catalog.number < len(self.scenario.revisions):
            revision = self.scenario.revisions[catalog.number][0]
            withdrawn = withdrawals(catalog.current, revision, ()) if catalog.number else {}
            if catalog.number:
                self.tick()
            change = Change(number=catalog.number + 1, kind="edit", withdrawn=withdrawn)
            self.journal.add_revision(change, revision, {})
            self.store.changes.append(change)
            catalog.note(change)
            self.engine.revision_committed(change, revision)

    def cancel(self):
        self.tick()
        stored = self.journal.run(self.chance.choice([*self.inputs, "none"]))
        if stored and stored.status not in FINISHED and not self.engine.out.statuses:
            self.cancelled.add(stored.header.id)
            self.engine.cancel(self.store.wake(stored))

    def answer(self):
        self.tick()
        if not (questions := self.journal.questions()) or self.engine.out.statuses or self.engine.out.questions:
            return
        question = self.chance.choice(questions)
        step = self.store.wake(self.journal.require_run(question.run_id)).steps[question.step]
        if question.kind == "question":
            value = encode(int(question.prompt) + 1)
        else:
            happened = self.effects[question.run_id, question.step, question.call]
            value = encode(decode(step.calls[question.call].value) + 1) if happened else None
        self.engine.steps.calls.settle(step, question.call, value)

    def kill(self):
        if self.kills_left and self.actors:
            self.kills_left -= 1
            self.lose(self.chance.choice(list(self.actors)))

    def crash(self):
        self.start() if self.chance.random() < 0.5 else self.tick(crash_before_acting=True)

    def wait(self):
        self.now += 0.15
        self.stir()

    def effect(self, *key):
        self.effects[key] += 1
        assert self.effects[key] == 1, f"the once call {key} was repeated"

    def stumbles(self, work):
        if self.is_calm or (work.run, work.step) in self.stumbled or self.chance.random() > 0.1:
            return False
        self.stumbled.add((work.run, work.step))
        return True

    def work(self):
        """Let one actor do one thing. Return False if none can."""
        moves = []
        for actor in self.actors.values():
            if actor.inbox:
                moves.append((actor.take_message,))
            if actor.outbox:
                moves.append((self.receive, actor))
            if actor.attempts:
                moves += [(actor.move, attempt) for attempt in actor.movable()]
        if moves:
            action, *arguments = self.chance.choice(moves)
            action(*arguments)
            if action.__name__ == "take_message":  # nothing else sets an attempt going
                self.check_pools()
        return bool(moves)

    def play(self):
        events = {self.work: 60, self.tick: 20, self.answer: 3, self.wait: 3, self.crash: 2}
        events |= {self.submit: 1.5, self.edit: 1, self.kill: 1, self.cancel: 0.4}
        self.submit()
        for event in self.chance.choices(list(events), list(events.values()), k=self.chance.randint(20, 250)):
            event()
        self.is_calm, idle = True, 0
        while idle < 20:
            self.tick()
            if not self.database.query("SELECT 1 FROM runs WHERE ended IS NULL LIMIT 1"):
                return self.check_end()
            is_busy = self.work() or bool(self.journal.questions())
            while self.work():
                pass
            self.answer()
            self.wait()
            idle = 0 if is_busy and self.now < 3000 else idle + 1
        raise AssertionError(
            f"deadlock: {[(s.key, s.state) for r in self.engine.runs.values() for s in r.steps.values()]}"
        )

    # The guarantees.

    def check_pools(self):
        running = Counter()
        for actor in self.actors.values():
            if actor.attempts:
                running[actor.version.node] += actor.executing()
                running["the lock"] += actor.executing() if actor.version.lock else 0
        for name, count in running.items():
            assert count <= (1 if name == "the lock" else self.shape.find(name).options["pool"]), f"{name} is exceeded"

    def check_recovery(self):
        for live in self.engine.runs.values():
            if live.ending is None:
                recovered = Run(live.header, live.plan)
                restore.restore(recovered, self.journal.records(live.header), self.engine.catalog)
                assert _state(recovered) == _state(live)

    def check_end(self):
        for stored in self.journal.runs("root IS NULL"):
            id = stored.header.id
            assert self.endings[id] == 1
            if id in self.cancelled and stored.status == "cancelled":
                continue
            try:
                versions = self.scenario.revisions[stored.header.revision - 1][1]
                expected = "succeeded", reference.interpret(self.shape, decode(stored.header.input), versions)
            except reference.Fails:
                expected = "failed", None
            assert (stored.status, decode(stored.output)) == expected, stored.failure
        while self.work():
            pass
        self.tick()
        assert not self.engine.runs
        assert not self.journal.questions()
        assert all(pool.waiting == 0 for pool in self.engine.pools.by_name.values())
        if not any(worker.is_stuck for worker in self.engine.workers.values()):
            assert all(pool.running == 0 for pool in self.engine.pools.by_name.values())


def _state(run):
    steps = {
        key: (step.attempt, step.failures, set(step.calls or ()), msgspec.to_builtins(step.recorded or {}))
        for key, step in run.steps.items()
        if not step.dropped and (step.fan is None or step.calls or step.recorded or step.attempt > 1)
    }
    fans = {key: fan.results for key, fan in run.fans.items()}
    return run.outputs, run.open, run.closed, run.turns, run.loops_taken, run.left, steps, fans


def simulate(chance, histories):
    scenario = Scenario(chance)
    for _ in range(histories):
        world = World(scenario, chance)
        try:
            world.play()
        finally:
            world.database.close()
