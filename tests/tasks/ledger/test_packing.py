from hypothesis import given
from hypothesis import strategies as st

from reach_routing.common.payload import dumps
from reach_tasks.ledger.packing import pack, unpack, unpacked_size

TEXT = st.builds(lambda text, times: text * times, st.text(max_size=8) | st.just("\x01ab:1\x02"), st.integers(1, 150))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=25)


@given(VALUES)
def test_packed_text_is_short_knows_its_size_and_unpacks_exactly(value):
    text, blobs = dumps(value), {}
    packed = pack(text, blobs)
    assert len(packed) < 400
    assert unpacked_size(packed) == len(text.encode())
    assert unpack(packed, blobs) == text


def added_by(value, blobs):
    before = set(blobs)
    packed = pack(dumps(value), blobs)
    assert unpack(packed, blobs) == dumps(value)
    return len(packed) + sum(len(blobs[name]) for name in blobs.keys() - before)


def test_a_value_is_shared_wherever_it_is_put():
    doc, blobs = "word " * 20_000, {}
    added_by({"doc": doc}, blobs)
    assert added_by([{"other": {"name": doc}}, doc], blobs) < 200


def test_objects_of_many_small_members_share_those_that_did_not_change():
    params, blobs = {f"key{n}": f"value {n}" for n in range(5000)}, {}
    assert added_by(params, blobs) > 100_000
    assert added_by(params | {"item": 7}, blobs) < 1500
    assert added_by(params | {"key2500": "something else"}, blobs) < 4000
