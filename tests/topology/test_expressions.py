"""Templates and conditions are sandboxed, and bounded in the work that they can do."""

import pytest

import rigray
from rigray import TopologyGraph


def render(local, template, given=None):
    return local(TopologyGraph("t").add_node("t", type="template", template=template), store=None).run(given)


@pytest.mark.parametrize(
    ("template", "given", "expected"),
    [
        ("{{ input.items }} {{ input.keys }}", {"items": 1, "keys": None}, "1 "),
        ("{# kept #} {{ input }}", True, "{# kept #} true"),
        ("{{ input | tojson }}", ["库存<"], '["库存<"]'),
        ("{% for x in input %}\n- {{ x }}\n{% endfor %}\n", [1, 2], "- 1\n- 2\n"),
        ("{{ input.missing | default('none') }}", {}, "none"),
        ("{{ '%.2f' | format(input) }} {{ input | round(1) }} {{ 7 % 4 + 1 }}", 1.26, "1.26 1.3 4"),
        ("{{ input | map('upper') | join(', ') | replace('A', 'ä') | indent(2, true) }}", ["a", "b"], "  ä, B"),
        ("{% for a, b in [(1, 2)] %}{{ a ~ b }}{% endfor %} {{ 'b' in input }}", ["b"], "12 true"),
    ],
)
def test_a_template_renders_data_as_its_author_expects(local, template, given, expected):
    assert render(local, template, given) == expected


@pytest.mark.parametrize(
    "template",
    [
        "{{ input.__class__ }}",
        "{{ input | attr('__class__') }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ input * 10 ** 10 }}",
        "{{ input | center(10 ** 10) }}",
        "{{ '%9999999999d' % 1 }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ ('x' * 99999) | replace('x', 'x' * 99999) }}",
        "{{ range(99999) | join('x' * 99999) }}",
        "{{ ['x' * 99999] * 99999 }}",
        "{{ [1] | map('center', 10 ** 10) | list }}",
        "{{ 1.5 | round(10 ** 9, 'ceil') }}",
        "{% set n = namespace(s='x') %}{% for i in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{% set n = namespace(s='x') %}{% for i in range(99) %}{% set n.s = n.s + n.s %}{% endfor %}",
        "{% set n = namespace(s=1) %}{% for i in range(99) %}{% set n.s = [n.s, n.s] %}{% endfor %}{{ n.s }}",
        "{% macro m(s, n) %}{{ m(s, n - 1) if n else s }}{{ m(s, n - 1) if n else s }}{% endmacro %}{{ m('x', 60) }}",
        "{% include 'other' %}",
    ],
)
def test_a_template_reaches_no_python_and_cannot_run_away(local, template):
    with pytest.raises((rigray.InvalidTopology, rigray.RunFailed)) as refused:
        render(local, template, "text")
    assert refused.value.code != "timeout"
    assert "MemoryError" not in str(refused.value)
