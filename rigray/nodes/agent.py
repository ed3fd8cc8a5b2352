"""The `agent` node: a machine that plans, executes, verifies and converges.

It keeps no state of its own between attempts. A step that runs again goes through the same states, on the recorded
answers of its model, tools and spokes.
"""

import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from rigray.errors import StepError
from rigray.models.replies import Reply
from rigray.models.tokens import Message
from rigray.nodes.agent_calls import Repertoire
from rigray.nodes.agent_conduct import AgentStopped, Conduct
from rigray.nodes.context import CallNotes, Context
from rigray.nodes.model_calls import chat, warm
from rigray.nodes.prompts import Prompt
from rigray.nodes.setup import NodeSetup
from rigray.spec.values import as_text, encode
from rigray.tools.faults import ToolFailed

TRANSITION = "transition"

_PLAN = "Write a short numbered plan for what remains to be done. Do not carry it out yet."
_GO_ON = "Now carry out the plan, and then give your answer."
_VERIFY = "Do not do the task. Judge whether that answer is acceptable, and say why. The criteria: "
_CRITERIA = "it does what the task asks, and each of its facts comes from the task or from a tool's result."
_VERDICT = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "ok": {"type": "boolean"}},
    "required": ["reason", "ok"],
}
_ENDINGS = {
    "tools_used": ("the agent has used tools in more turns than its transitions allow", "agent_turns"),
    "tool_failed": ("a call failed, and the agent's transitions allow no other try", "agent_tool_failed"),
    "rejected": ("the answer did not pass verification", "agent_rejected"),
}


async def build(setup: NodeSetup) -> Callable[[Any, Context], Awaitable[Any]]:
    """Build the function that runs the node's steps."""
    prompt, repertoire = Prompt(setup), Repertoire(setup)
    await warm(setup)

    async def act(value: Any, ctx: Context) -> Any:
        return await _Machine(ctx, repertoire, await prompt.messages(ctx, value), await repertoire.offer()).run()

    return act


class _Machine:
    """One step. Each state does its work and names an event, and the node's table says where that leads."""

    def __init__(
        self, ctx: Context, repertoire: Repertoire, messages: list[Message], tools: list[dict[str, Any]]
    ) -> None:
        self._ctx = ctx
        self._config = ctx.setup.config
        self._repertoire = repertoire
        self._opening = messages
        self._messages = list(messages)
        self._tools = tools
        self._conduct = Conduct(self._config, ctx.setup.uses["tools"])
        self._state = "plan" if self._config["plan"] else "execute"
        self._entered = time.perf_counter()
        self._taken: Counter[str] = Counter()
        self._turn = 0
        self._was_reminded = False
        self._plan: str | None = None
        self._answer: Any = None
        self._objection: str | None = None
        self._reason: str | None = None
        """Why the latest event happened, if it is a failure or a rejection."""

    async def run(self) -> Any:
        work = {"plan": self._make_plan, "execute": self._execute, "verify": self._verify}
        await self._call_hook("start")
        while self._state != "converge":
            self._reason = None
            try:
                event = await work[self._state]()
            except (AgentStopped, ToolFailed) as error:
                self._reason = str(error)
                await self._enter("fail", "stopped")
                raise
            await self._enter(self._next_state(event), event)
            if self._state == "fail":
                message, code = _ENDINGS.get(event, (f'the event "{event}" has happened too often', "agent_turns"))
                is_told = self._reason is None or self._conduct.standing_failure
                raise self._conduct.stop(message if is_told else f"{message}: {self._reason}", code)
        return self._answer

    def _next_state(self, event: str) -> str:
        transition = self._config["machine"][event]
        self._taken[event] += 1
        is_spent = transition["max"] is not None and self._taken[event] > transition["max"]
        return str(transition["then" if is_spent else "to"])

    async def _enter(self, state: str, event: str) -> None:
        elapsed_s = round(time.perf_counter() - self._entered, 6)
        record = {"from": self._state, "event": event, "to": state, "reason": self._reason, "elapsed_s": elapsed_s}

        async def give(notes: CallNotes) -> Any:
            return record

        await self._ctx.journaled(TRANSITION, f"{self._state} -> {state}", event, give)
        self._state, self._entered = state, time.perf_counter()
        if event == "rejected" and state in ("plan", "execute"):
            self._withdraw_text()
            self._tell(f"Your answer was rejected: {self._reason}\nPut that right, and answer again.")
        await self._call_hook(event)

    async def _call_hook(self, event: str) -> None:
        if hook := self._config["hooks"].get(self._state):
            facts = {"turn": self._turn, "reason": self._reason, "plan": self._plan, "answer": self._answer}
            await self._ctx.call(hook, {"state": self._state, "event": event, **facts})

    # The states.

    async def _make_plan(self) -> str:
        guidance = self._config["plan"] if isinstance(self._config["plan"], str) else ""
        facts = {
            "The tools that you will have": self._tools,
            "Your earlier plan": self._plan,
            "The calls made so far": self._calls_so_far(),
            "Why your last answer was rejected": self._objection,
        }
        self._plan = (await self._think(f"{_PLAN} {guidance}".strip(), facts)).text
        self._messages.append({"role": "assistant", "content": self._plan})
        self._tell(_GO_ON)
        return "planned"

    async def _execute(self) -> str:
        conduct, schema, limit = self._conduct, self._config["response_schema"], self._config["max_turns"]
        out_of_turns = f"the model has no answer after {limit} turn{'s' * (limit > 1)} (max_turns)"
        if self._turn == limit:
            raise conduct.stop(out_of_turns, "agent_turns")
        self._turn += 1
        reply = await chat(self._ctx, self._messages, self._config, tools=self._tools, response_schema=schema)
        self._messages.append(reply.message())
        if not reply.tool_calls:
            return await self._take_answer(reply.text if schema is None else reply.data)
        if reply.text:
            self._withdraw_text()
        await self._repertoire.refuse_forbidden(self._ctx, reply.tool_calls)
        conduct.admit(reply.tool_calls)
        if self._turn == limit:  # nobody would read the results, so the calls are not made
            raise conduct.stop(out_of_turns, "agent_turns")
        ended = conduct.already_made(reply.tool_calls)
        made = await self._repertoire.make(self._ctx, [call for call in reply.tool_calls if call.id not in ended])
        ended |= {each.call.id: each for each in made}
        outcomes = [ended[call.id] for call in reply.tool_calls]
        self._messages += [{"role": "tool", "tool_call_id": each.call.id, "content": each.text} for each in outcomes]
        conduct.observe(outcomes)
        self._reason = next((str(each.failure) for each in outcomes if each.failure), None)
        return "tool_failed" if self._reason else "tools_used"

    async def _take_answer(self, answer: Any) -> str:
        if self._conduct.standing_failure:
            raise self._conduct.stop("the model answered while a call of its own stands failed", "agent_tool_failed")
        if missing := " and ".join(f'"{name}"' for name in self._conduct.missing_calls()):
            if self._was_reminded or self._turn == self._config["max_turns"]:
                raise self._conduct.stop(f"the model answered without using {missing} (must_call)", "agent_must_call")
            self._was_reminded = True
            self._withdraw_text()
            self._tell(f"You have to call {missing} before you answer.")
            return await self._execute()
        self._answer = answer
        return "answered"

    async def _verify(self) -> str:
        judge = self._config["verify"]
        if isinstance(judge, dict):
            verdict = await self._ask_verifier(judge["node"])
        else:
            facts = {
                "The calls that were made": self._calls_so_far(),
                "The answer given": encode(self._answer).decode(),
            }
            verdict = (await self._think(_VERIFY + (_CRITERIA if judge is True else judge), facts, _VERDICT)).data
        if verdict["ok"]:
            return "passed"
        self._reason = self._objection = as_text(verdict.get("reason")) or "no reason was given"
        return "rejected"

    async def _ask_verifier(self, node: str) -> dict[str, Any]:
        facts = {"task": self._opening[-1]["content"], "answer": self._answer, "calls": self._calls_so_far()}
        given = await self._ctx.call(node, facts)
        verdict = given if isinstance(given, dict) else {"ok": given}
        if not isinstance(verdict.get("ok"), bool):
            message = f'the verifier "{node}" has to give true, false or {{ok, reason}}, and gave {given!r:.80}'
            raise StepError(message, "bad_value", final=True)
        return verdict

    # The conversation.

    async def _think(self, question: str, facts: dict[str, Any], schema: dict[str, Any] | None = None) -> Reply:
        """Ask about the task apart from the conversation, and with no tool that the model could call."""
        parts = [f"{title}:\n{as_text(fact)}" for title, fact in facts.items() if fact not in (None, [])]
        messages = _told(self._opening, "\n\n".join([*parts, question]))
        return await chat(self._ctx, messages, {**self._config, "stream": False}, response_schema=schema)

    def _calls_so_far(self) -> list[dict[str, Any]]:
        return [
            {"name": each.call.name, "arguments": each.call.arguments, "ok": not each.failure, "result": each.text}
            for each in self._conduct.outcomes
        ]

    def _tell(self, text: str) -> None:
        self._messages = _told(self._messages, text)

    def _withdraw_text(self) -> None:
        if self._config["stream"]:
            self._ctx.stream("", kind="reset")


def _told(messages: list[Message], text: str) -> list[Message]:
    """Add words from the user. Some chat templates refuse two of the user's messages in a row, so those are joined."""
    *earlier, last = messages
    if last["role"] != "user":
        return [*messages, {"role": "user", "content": text}]
    content = last["content"]
    joined = f"{content}\n\n{text}" if isinstance(content, str) else [*content, {"type": "text", "text": text}]
    return [*earlier, {**last, "content": joined}]
