import json
import re

import pytest

from reach_routing.common.errors import ReachError
from reach_routing.common.limits import Limits
from reach_routing.common.payload import encode


def test_json_passes_through_unchanged():
    value = {"a": [[], {}, None, 2**63, 0.1, 1.0, True, "北京\0😀"], "": -0.0}
    assert repr(json.loads(encode(value, "params", Limits()))) == repr(value)


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), object(), b"x", {1}, {1: 2}, "\ud800"], ids=range(7))
def test_what_json_cannot_hold_is_refused_with_its_path(bad):
    with pytest.raises(ReachError, match=re.escape("invalid_params: params.a[1].b ")):
        encode({"a": [0, {"b": bad}]}, "params", Limits())


def test_size_is_counted_in_bytes():
    assert encode("北京", "params", Limits(max_payload_bytes=8)) == '"北京"'
    with pytest.raises(ReachError, match=r"too_large.*REACH_MAX_PAYLOAD_BYTES"):
        encode("北京", "params", Limits(max_payload_bytes=7))


def test_nesting_stops_at_its_limit():
    assert encode(json.loads("[" * 64 + "]" * 64), "params", Limits())
    with pytest.raises(ReachError, match="REACH_MAX_DEPTH"):
        encode(json.loads("[" * 65 + "]" * 65), "params", Limits())


def test_a_value_that_repeats_itself_is_refused_before_it_is_written_out():
    value = ["x" * 1000]
    for _ in range(50):
        value = [value, value]
    with pytest.raises(ReachError, match="too_large"):
        encode(value, "params", Limits())
