"""Every error code in the source has an entry in the manual, and every entry has its code."""

import ast
import re

import rigray
from rigray import errors
from tests.docs.pages import read, rows, spans
from tests.support import ROOT

TELLING = (ast.Assign, ast.Call, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef, ast.arguments)


class Source:
    """Finds the texts that the package passes as the `code` of something, or sets as an error's."""

    def __init__(self):
        files = [path for path in (ROOT / "rigray").rglob("*.py") if path.parent.name != "testing"]
        trees = (ast.parse(path.read_text(encoding="utf-8")) for path in files)
        self.modules = [[node for node in ast.walk(tree) if isinstance(node, TELLING)] for tree in trees]
        self.nodes = [node for module in self.modules for node in module]
        self.constants = {name: values for name, values in assigned(self.nodes).items() if name.isupper()}
        self.positions = dict(self.takers())
        """For each function or class that takes a code, which of its arguments that is."""
        classes = [node for node in self.nodes if isinstance(node, ast.ClassDef)]
        for _ in range(3):  # generations of subclasses
            for each in classes:
                for base in self.positions.keys() & map(last_name, each.bases):
                    self.positions.setdefault(each.name, self.positions[base])

    def takers(self):
        for node in self.nodes:
            if isinstance(node, ast.ClassDef):
                made = [part for part in node.body if getattr(part, "name", None) == "__init__"]
                fields = [last_name(part.target) for part in node.body if isinstance(part, ast.AnnAssign)]
                names = parameters(made[0]) if made else fields
            else:
                names = parameters(node) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) else []
            if "code" in names:
                yield node.name, names.index("code")

    def codes(self):
        for module in self.modules:
            names = self.constants | assigned(module)
            for node in module:
                for expression in self.given_as_code(node):
                    yield from texts(expression, names)

    def given_as_code(self, node):
        match node:
            case ast.Call() if (position := self.positions.get(last_name(node.func))) is not None:
                yield from node.args[position : position + 1]
                yield from (keyword.value for keyword in node.keywords if keyword.arg == "code")
            case ast.ClassDef():
                yield from assigned(node.body).get("code", [])
            case ast.arguments():
                pairs = zip(reversed(node.args), reversed(node.defaults), strict=False)
                yield from (default for argument, default in pairs if argument.arg == "code")


def last_name(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def parameters(function):
    return [argument.arg for argument in function.args.args if argument.arg not in ("self", "cls")]


def assigned(nodes):
    """Give each name the expressions that are assigned to it. One of several names gets its part of each tuple."""
    found = {}
    for node in (node for node in nodes if isinstance(node, ast.Assign)):
        match node.targets[0]:
            case ast.Name(id=name):
                found.setdefault(name, []).append(node.value)
            case ast.Tuple(elts=targets):
                for index, target in enumerate(targets):
                    found.setdefault(last_name(target) or "", []).append((node.value, index))
    return found


def texts(expression, names):
    match expression:
        case ast.Constant(value=str(text)) if text:
            yield text
        case ast.JoinedStr(values=[ast.Constant(value="http_"), _]):
            yield "http_STATUS"
        case ast.IfExp(body=one, orelse=other) | ast.BoolOp(values=[one, other]):
            yield from (*texts(one, names), *texts(other, names))
        case ast.Name(id=name) | ast.Attribute(attr=name) if name.isupper() or isinstance(expression, ast.Name):
            for value in names.get(name, []):
                yield from texts(value, names | {name: []})
        case (whole, index):
            tables = [table for part in ast.walk(whole) for table in names.get(getattr(part, "id", "").upper(), [])]
            for part in (part for tree in (whole, *tables) if isinstance(tree, ast.AST) for part in ast.walk(tree)):
                if isinstance(part, ast.Tuple) and index < len(part.elts):
                    yield from texts(part.elts[index], names)


def entries():
    return [row for row in rows(read("errors")) if "code" in row]


def test_the_entries_are_the_codes_in_the_source():
    documented = [code for row in entries() for code in spans(row["code"])]
    assert set(documented) == set(Source().codes())
    assert len(documented) == len(set(documented))


def test_every_entry_has_a_cause_and_a_remedy():
    assert [row["code"] for row in entries() if not (row["cause"] and row["remedy"])] == []


def test_the_limits_name_only_codes_that_have_entries():
    named = {span for row in rows(read("limits")) for span in spans(row["past it"]) if re.fullmatch(r"\w+_\w+", span)}
    assert named <= {code for row in entries() for code in spans(row["code"])}


def test_every_public_exception_is_explained():
    public = [name for name in rigray.__all__ if isinstance(getattr(rigray, name), type)]
    exceptions = {name for name in public if issubclass(getattr(rigray, name), Exception)}
    assert exceptions - {span.removeprefix("rigray.") for span in spans(read("errors"))} == set()


def test_a_refusal_keeps_a_code_that_has_no_class_of_its_own():
    assert errors.refusal(errors.Failure("internal_error", "it broke")).code == "internal_error"
