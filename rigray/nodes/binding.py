"""Calls a user's function with a value: converts the input to its annotated types, and its result to a value."""

import functools
import inspect
from typing import Any

import msgspec

from rigray.errors import StepError
from rigray.nodes.threads import in_thread
from rigray.spec.callables import read_signature
from rigray.spec.values import Unstorable, Value, decode, to_value

_PLAIN = (int, str, bool)
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Converter:
    """Turns values into one annotated type, and objects of that type into values."""

    def __init__(self, hint: Any, name: str) -> None:
        self._hint = hint
        self._name = name

    @functools.cached_property
    def _adapter(self) -> Any:
        import pydantic

        return pydantic.TypeAdapter(self._hint)

    def prepare(self) -> None:
        """Build the validator now, so that the first step does not wait for it."""
        if self._hint is not Any and self._hint not in _PLAIN:
            self._adapter  # noqa: B018

    def load(self, value: Value) -> Any:
        if self._hint is Any:
            return decode(value)
        if self._hint in _PLAIN and type(data := decode(value)) is self._hint:
            return data
        try:
            return self._adapter.validate_json(value, by_alias=True, by_name=True)
        except ValueError as error:
            raise StepError(self._describe(error), "bad_input", final=True) from None

    def dump(self, data: Any) -> Value:
        try:
            if self._hint is Any or (type(data) is self._hint and self._hint in _PLAIN):
                return to_value(data, self._name)
            return to_value(self._adapter.validate_python(data, by_alias=True, by_name=True), self._name)
        except Unstorable as error:
            raise StepError(str(error), "bad_value", final=True) from None
        except ValueError as error:
            raise StepError(self._describe(error), "bad_output") from None

    def _describe(self, error: Any) -> str:
        found = []
        for problem in error.errors()[:5]:
            path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
            got = "" if problem["type"] == "missing" else f", got {problem['input']!r:.80}"
            found.append(f"{self._name}{path}: {problem['msg']}{got}")
        return "; ".join(found)


class Binding:
    """A callable, with what it takes to call it on a value."""

    def __init__(self, target: Any, hints: dict[str, Any] | None = None, fixed: dict[str, Any] | None = None) -> None:
        self.target = functools.partial(target, **fixed) if fixed else target
        signature = read_signature(self.target, hints)
        self.is_async = signature.is_async
        self.takes_context = signature.context is not None
        self._signature = signature
        self._loaders = {p.name: Converter(signature.hints.get(p.name, Any), p.name) for p in signature.parameters}
        self._required = [p.name for p in signature.parameters if p.default is p.empty]
        self._result = Converter(signature.hints.get("return", Any), "output")
        for converter in (*self._loaders.values(), self._result):
            converter.prepare()
        self.dump = self._result.dump
        self._first = signature.parameters[0] if signature.parameters else None
        self._is_single = signature.takes_one_value
        self._positional = [p for p in signature.parameters if p.kind is p.POSITIONAL_ONLY]

    def arguments(self, value: Value, context: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        keywords = {self._signature.context: context} if self._signature.context else {}
        first = self._first
        if self._is_single or (first is not None and self._goes_whole(value)):
            assert first is not None
            argument = self._loaders[first.name].load(value)
            if self._signature.starts_with_data:  # as a person would call it, which a decorator may count on
                return (argument,), keywords
            keywords[first.name] = argument
        elif first is not None or self._signature.takes_any_keyword:
            keywords.update(self.by_name(value))
            return tuple(keywords.pop(p.name, p.default) for p in self._positional), keywords
        return (), keywords

    def _goes_whole(self, value: Value) -> bool:
        """A function whose other parameters have defaults takes, as its first, a value that does not name it."""
        assert self._first is not None
        if self._required not in ([], [self._first.name]):
            return False
        if not value.startswith(b"{"):
            return True
        fields = _decode_fields(value)
        if self._required:
            return self._first.name not in fields
        return bool(fields) and not self._signature.takes_any_keyword and not fields.keys() & self._loaders.keys()

    def by_name(self, value: Value) -> dict[str, Any]:
        """Bind the fields of a dict to the parameters of the same names."""
        if not value.startswith(b"{"):
            got = value[:80].decode(errors="ignore")
            message = f"the function takes {', '.join(self._loaders)} from a dict, and got {got}"
            raise StepError(message, "bad_input", final=True)
        fields = _decode_fields(value)
        if missing := [name for name in self._required if name not in fields]:
            message = f"the input has no {', '.join(missing)}; it has {', '.join(list(fields)[:20]) or 'no fields'}"
            raise StepError(message, "bad_input", final=True)
        bound = {name: loader.load(bytes(fields[name])) for name, loader in self._loaders.items() if name in fields}
        if self._signature.takes_any_keyword:
            taken = {*bound, self._signature.context}
            bound.update((name, decode(raw)) for name, raw in fields.items() if name not in taken)
        return bound

    async def __call__(self, value: Value, context: Any) -> Value:
        args, kwargs = self.arguments(value, context)
        if self.is_async:
            return self.dump(await self.target(*args, **kwargs))
        result = await in_thread(self.target, *args, **kwargs)
        return self.dump(await result if inspect.isawaitable(result) else result)
