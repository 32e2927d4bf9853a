"""Reading YAML and JSON as their writers meant them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reach_routing.common.errors import BadFile
from reach_routing.common.limits import Limits
from reach_routing.fleet.source import Source
from reach_routing.fleet.writing import as_yaml


def read(text, **limits):
    return Source("f.yaml", text if isinstance(text, bytes) else text.encode(), Limits(**limits)).data


@pytest.mark.parametrize("text", ["NO", "on", "007", "2024-01-02", "12:30", "0x1F", "1_000", ".nan", "1e999", "1.2.0"])
def test_what_json_would_not_call_a_number_stays_text(text):
    assert read(f"a: {text}") == {"a": text}


def test_numbers_booleans_and_null():
    assert read("[-3, 0.1, 1e3, 9223372036854775808, True, ~, '1', !!str 2]") == [
        -3,
        0.1,
        1e3,
        2**63,
        True,
        None,
        "1",
        "2",
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_bom_and_crlf(encoding):
    assert read("a: 北京\r\nb: |\r\n  one\r\n  two\r\n".encode(encoding)) == {"a": "北京", "b": "one\ntwo\n"}


def test_a_mappings_own_keys_beat_merged_ones():
    assert read("a: &a {x: 1, y: 1}\nb: {y: 2, <<: *a}")["b"] == {"x": 1, "y": 2}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: duplicate key a, first given on line 1"),
        ('{\n"a": 1,\n"a": 2}', "line 3: duplicate key a"),
        ("a:\n\tb: 1", "line 2: .*spaces, not tabs"),
        ("```yaml\na: 1\n```", "line 1: .*a Markdown fence"),
        ("a:\n  b:\xa01\n  c: 2", "line 3: .*line 2 has a no-break space"),
        ('{\n\t// why\n\t"a": 1\n}', "line 3: .*line 2 has a comment"),
        ("a: 1\n---\nb: 2", "line 3: a second document"),
        ("# nothing\n", "line 1: the file is empty"),
        ("a: 1\nb: *c", "line 2: .*undefined alias"),
        ("a: !!python/name:os.getcwd", "line 1: unknown tag"),
        ("a: {{ name }}", "line 1: a key should be text"),
        (b"a: 1\nb: caf\xe9\n", "line 2: .*UTF-8"),
    ],
)
def test_a_fault_is_given_with_its_line(text, said):
    with pytest.raises(BadFile, match=f"f.yaml, {said}"):
        read(text)


def doubling(first, shape):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {shape.replace('@', f'*a{n}')}\n" for n in range(25))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (doubling("x", "[@, @, @, @]"), "FLEET_BYTES"),
        (doubling("[]", "[@, @, @, @]"), "FLEET_BYTES"),
        (doubling("{}", "{<<: [@, @, @, @]}"), "FLEET_BYTES"),
        (doubling("x", "[[[@]]]"), "DEPTH"),
        ("&a [*a]", "DEPTH"),
        ("&a {<<: {<<: *a}}", "DEPTH"),
        ("[" * 100 + "]" * 100, "DEPTH"),
        ("- " * 5000 + "x", "DEPTH"),
        ("#" * (4 * 2**20 + 1), "FLEET_BYTES"),
    ],
    ids=range(9),
)
def test_a_bomb_is_refused_without_being_expanded(text, limit):
    with pytest.raises(BadFile, match=f"too_large: f.yaml.*REACH_MAX_{limit}"):
        read(text)


texts = st.text() | st.sampled_from(
    ["<<", "=", "~", "NULL", "no", "1.10", "+1", ".5", "1e3", "a: b", " a", "\x85", "\u2028", "\x7f", "\uffff"]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
documents = st.dictionaries(texts, values, min_size=1, max_size=3)


@given(documents)
def test_what_is_written_reads_back(data):
    assert json.dumps(read(as_yaml(data))) == json.dumps(data)


@given(documents, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_json_means_what_json_says(data, indent, escaped):
    assert json.dumps(read(json.dumps(data, indent=indent, ensure_ascii=escaped))) == json.dumps(data)
