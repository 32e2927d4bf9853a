"""A workflow that cannot run is refused with its step and its line."""

import pytest

from reach_routing.common.errors import BadFile, Mistake
from reach_routing.common.limits import Limits
from reach_routing.fleet import changes
from reach_routing.fleet.source import Source
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet
from reach_routing.workflows.compiler import compile_workflow
from reach_routing.workflows.mermaid import flowchart

HEAD = """\
agents: [{agent_id: bot, endpoint: "http://127.0.0.1:9/", capabilities: [do]}]
workflows:
  w:
    FORM:
      - {id: first, capability: do}
"""


def fleet(*lines, form="steps", more="", **limits):
    """The first of `lines` is on line 6."""
    text = HEAD.replace("FORM", form) + "".join(f"      - {{{line}}}\n" for line in lines) + more
    source = Source("f.yaml", text.encode(), Limits())
    try:
        return changes.apply(Fleet(), Fleet.read(source.data), Limits(**limits))
    except Mistake as mistake:
        raise source.blame(mistake) from None


def refused(said):
    return pytest.raises(BadFile, match=said)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ("depends_on: [b]", "a cycle: b → b"),
        ("depends_on: [frist]", "step b depends on unknown step frist; did you mean first"),
        ("depend_on: [first]", "unknown key; did you mean depends_on"),
        ("when: 'params.n >'", "in step b, `params.n >` does not parse"),
        ("when: params.a and params.b", "in step b, .* write &&"),
        ("when: steps.risk-check.ok", r'in step b, .* write steps\["risk-check"\]'),
        ("inputs: {city: Oslo}", "in step b, .* literal values go under params"),
        ("inputs: {n: steps.first.n}", "in step b, .* reads step first, which is not in its depends_on"),
        ("inputs: {n: \"steps['first']\"}", "in step b, .* not in its depends_on"),
        ("for_each: '[1].map(n, steps.frist)'", "in step b, .* unknown step frist; did you mean first"),
        ("when: 'steps[params.which]'", "in step b, .* should name the step"),
        ("inputs: {n: item}", "in step b, `item` reads item; here there is only"),
        ("when: result.ok", "in step b, .* reads result"),
        ("min_success: 1", "step b has min_success without for_each"),
        ("otherwise: 1", "step b has otherwise without when"),
        ("workflow: w", "step b needs either a capability or a workflow"),
        ("on_success: first", "step b is not in a chain"),
        ("on_fail: [{fallback_agent: bto}]", "in step b, no agent bto offers do; did you mean bot"),
        ("on_fail: [{condition: FAILED_FINAL}]", "a rule needs either"),
    ],
)
def test_a_bad_step(fields, said):
    with refused(f"f.yaml, line 6: .*{said}"):
        fleet(f"id: b, capability: do, {fields}")


@pytest.mark.parametrize(
    ("form", "lines", "said"),
    [
        ("steps", ["id: first, intent: do"], "line 6: .*duplicate step first"),
        ("steps", ["id: a, intent: do, depends_on: b", "id: b, intent: do, depends_on: a"], "line 6: .*a → b → a"),
        ("steps", ["id: a, intent: doo"], "line 6: .*in step a, no agent offers 'doo'; did you mean do"),
        ("steps", ["id: a, workflow: w"], "line 6: .*in step a, w includes itself"),
        ("steps", ["id: a, workflow: ww"], "line 6: .*in step a, there is no workflow ww; did you mean w"),
        ("chain", ["id: FIRST, intent: do"], "duplicate step"),
        ("chain", ["id: a, intent: do, on_success: First"], "line 6: .*a cycle: hop a leads back to first"),
        ("chain", ["id: a, intent: do, on_success: complet"], "line 6: .*unknown step complet; did you mean COMPLETE"),
        ("chain", ["id: a, intent: do, on_success: COMPLETE", "id: b, intent: do"], "line 7: .*leads to hop b"),
        ("chain", ["id: a, intent: do, depends_on: first"], "line 6: .*hop a is in a chain"),
        ("chain", ["id: a, intent: do, when: steps.b.ok", "id: b, intent: do"], "line 6: .*reads step b"),
    ],
)
def test_steps_that_do_not_fit_together(form, lines, said):
    with refused(said):
        fleet(*lines, form=form)


def test_a_workflow_that_includes_itself_through_another():
    with refused("line 6: .*in step a, .*in step back, .*w → v → w"):
        fleet("id: a, workflow: v", more="  v: {steps: [{id: back, workflow: w}]}")


def test_nested_steps_count_towards_the_limit():
    doubling = "".join(
        f"  v{n}: {{steps: [{{id: a, workflow: v{n + 1}}}, {{id: b, workflow: v{n + 1}}}]}}\n" for n in range(12)
    )
    with refused("line 3: .*REACH_MAX_STEPS"):
        fleet("id: a, workflow: v0", more=f"{doubling}  v12: {{steps: [{{id: a, intent: do}}]}}")


@pytest.mark.parametrize(
    "text", ["steps.first.n > 0", "'steps.later' == 'x'", "params.steps.later", "params.all.exists(item, item > 1)"]
)
def test_an_indirect_dependency_may_be_read_and_lookalikes_are_not_reads(text):
    lines = ["id: a, intent: do", f'id: b, intent: do, when: "{text}"', "id: later, intent: do"]
    assert fleet(*lines, form="chain").workflows["w"].chain[2].when == text


def test_mermaid_keeps_keywords_and_markup_out_of_its_syntax():
    written = fleet("""id: end, intent: do, depends_on: first, approval: true, when: 'params.a < "<b>"'""")
    assert flowchart(compile_workflow(written.workflows["w"], Catalog(written), Limits())).splitlines() == [
        "flowchart TD",
        '  s0_first["first<br/>do"]',
        '  s1_end{{"end<br/>do<br/>when params.a #60; #34;#60;b#62;#34;<br/>needs approval"}}',
        "  s0_first --> s1_end",
    ]
