"""The local matcher, on the default encoder. The sentences and their labels are model-labelled."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from reach_routing.common.errors import ReachError
from reach_routing.common.limits import Limits
from reach_routing.fleet.access import DIRECT
from reach_routing.free_text.requests import Request
from reach_routing.free_text.wording import Example, wording
from reach_routing.model.catalog import Catalog
from reach_routing.model.fleet import Fleet
from reach_tasks.free_text.llm_planner import SHORTLIST, _listing
from reach_tasks.free_text.matching import Match, Matcher, everything, match, matcher

WEATHER = {
    "name": "weather.query",
    "description": "Weather forecasts",
    "examples": ["do I need an umbrella today", "how cold will it get tonight", "is a storm coming on Friday"],
}
REFUND = {
    "name": "refund.send",
    "description": "Refund an order",
    "examples": ["I want my money back", "reimburse me for the broken lamp", "return the payment to my card"],
}
MEETING = {
    "name": "meeting.book",
    "description": "Schedule a meeting",
    "examples": ["set up a call with Dana", "find a slot for the team on Tuesday", "reserve a room for our review"],
}
STRANGERS = ["who painted the Night Watch", "how many legs does a spider have", "tune my guitar", "🙂", "?!", "x" * 900]


def card(agent_id, *capabilities, **more):
    return {"agent_id": agent_id, "endpoint": "http://127.0.0.1:1", "capabilities": list(capabilities), **more}


def fleet(*capabilities, agents=(), **sections):
    return Catalog(Fleet.read({"agents": list(agents) or [card("all", *capabilities)], **sections}))


def routed(catalog, *texts):
    return [match(catalog, text).capability for text in texts]


OFFICE = fleet(WEATHER, REFUND, MEETING)
ASKED = {
    "will it snow in Bergen tomorrow": "weather.query",
    "please refund the shoes that I returned": "refund.send",
    "arrange a meeting with the auditors": "meeting.book",
}


@pytest.mark.parametrize("kept", [("name",), ("name", "description"), ("name", "examples"), tuple(WEATHER)])
def test_it_routes_or_refuses_from_whatever_the_fleet_says(kept):
    catalog = fleet(*({key: each[key] for key in kept} for each in (WEATHER, REFUND, MEETING)))
    asked = ["what is the weather like in Bergen", *list(ASKED)[1:]]
    assert routed(catalog, *asked) == list(ASKED.values())
    assert routed(catalog, *STRANGERS) == [None] * len(STRANGERS)


def test_a_lone_capability_does_not_take_everything():
    assert routed(fleet(WEATHER), *ASKED, *STRANGERS) == ["weather.query", *[None] * (2 + len(STRANGERS))]


def test_candidates_are_ranked_and_scored():
    found = match(OFFICE, "will it snow in Bergen tomorrow", most=2)
    (first, best), (_, second) = found.candidates
    assert first == "weather.query" and 1 >= best > 0.5 > second >= 0
    assert len(match(OFFICE, "tune my guitar").candidates) == 3


def test_letters_carry_a_script_that_the_encoder_does_not_know():
    catalog = fleet(
        {"name": "weather.query", "description": "查询天气"}, {"name": "flight.book", "description": "预订机票"}
    )
    asked = ["帮我查一下北京明天的天气", "帮我订一张去上海的机票", "帮我查一下我的银行余额", "给我讲个笑话"]
    assert routed(catalog, *asked) == ["weather.query", "flight.book", None, None]
    assert [matcher().encoder.read(text).legible for text in ("rain", "天气", "дождь", "ab天气")] == [1, 0, 0, 0.5]


def test_politeness_is_no_reason_to_route():
    catalog = fleet(
        {"name": "weather.query", "examples": ["今天天气怎么样", "上海会下雨吗", "查一下气温"]},
        {"name": "flight.book", "examples": ["订一张去北京的机票", "请帮我买一下明天的航班", "我要飞广州"]},
    )
    assert routed(catalog, "请帮我算一下房贷", "请帮我订机票") == [None, "flight.book"]


def test_twins_get_a_question():
    found = match(fleet(WEATHER | {"name": "a.one"}, WEATHER | {"name": "a.two"}, REFUND), "will it snow tomorrow")
    assert found.capability is None
    assert {name for name, _ in found.candidates[:2]} == {"a.one", "a.two"}


def test_many_examples_do_not_swallow_a_capability_with_none():
    verbs, things = ("track", "where is", "any news on", "when will I get"), "lamp desk shoes phone kettle book".split()
    many = [
        f"{verb} my {thing} {noun}" for verb in verbs for thing in things for noun in ("order", "parcel", "delivery")
    ]
    catalog = fleet(
        {"name": "order.track", "examples": many}, {"name": "refund.send", "description": "Refund an order"}
    )
    assert routed(catalog, "refund my order", "where is my parcel", "tune my guitar") == [
        "refund.send",
        "order.track",
        None,
    ]


def test_what_is_not_listed_is_no_candidate_and_is_not_replaced_by_the_next_best():
    catalog = fleet(WEATHER, REFUND, {"name": "refund.status", "examples": ["has my refund arrived"]})
    text = "refund the shoes and give me my money back"
    found = match(catalog, text, lambda name: name != "refund.send")
    assert found.capability == "refund.send"
    assert [name for name, _ in found.candidates] == ["refund.status", "weather.query"]
    assert match(catalog, text, lambda name: False) == Match("refund.send", [])


def test_the_model_is_shown_a_shortlist_of_a_large_fleet():
    catalog = fleet(WEATHER, REFUND, *(f"report.number{n}" for n in range(SHORTLIST)))
    request = Request("is it going to rain", {}, DIRECT, catalog, Limits())
    shown = [each["name"] for each in _listing(request, request.allowed)]
    assert (len(shown), "weather.query" in shown) == (SHORTLIST, True)


def test_blank_odd_and_oversized_text():
    assert match(OFFICE, " \n\t") == match(Catalog(Fleet()), "hello") == Match(None, [])
    assert routed(OFFICE, "will it snow \ud800 tomorrow\0") == ["weather.query"]
    with pytest.raises(ReachError, match=r"too_large.*REACH_MAX_REQUEST_CHARS"):
        match(OFFICE, "x" * 32_001)


def test_only_the_ends_of_a_long_request_are_read():
    head, tail = "I want a refund for my order. " * 12, " Give me my money back." * 8
    one, other = (match(OFFICE, head + middle * 1500 + tail) for middle in ("will it rain ", "book a meeting "))
    assert one == other and one.capability == "refund.send"


def test_wording_comes_from_every_provider_and_alias():
    agents = [
        card("a", {"name": "weather.query", "description": "Forecasts", "examples": ["will it  rain", " "]}),
        card("b", {"name": "weather.query", "examples": ["will it rain", "is it hot"]}, "text.sum_up", name="Both"),
        card("c", "x.y", name="天气查询助手"),
    ]
    said = wording(fleet(agents=agents, aliases={"sky.today": "weather.query"}))
    assert said == {
        "text.sum_up": ("text sum up",),
        "weather.query": ("weather query", "Forecasts", "is it hot", "sky today", "will it rain"),
        "x.y": ("x y", "天气查询助手"),
    }
    assert said == wording(fleet(agents=agents[::-1], aliases={"sky.today": "weather.query"}))


class Counting:
    """The real encoder, with a record of what it read."""

    def __init__(self):
        self.texts = []

    def read(self, text):
        self.texts.append(text)
        return matcher().encoder.read(text)


def test_it_refits_once_and_only_for_new_wording():
    own, together = Matcher(Counting()), threading.Barrier(8)

    def ask(_):
        together.wait(60)
        return own.classifier(OFFICE)

    with ThreadPoolExecutor(8) as threads:
        [first] = set(threads.map(ask, range(8)))
    assert len(own.encoder.texts) == 15
    assert own.classifier(fleet(agents=[card("other", MEETING, WEATHER, REFUND, priority=3)])) is first

    grown = fleet(WEATHER, REFUND, MEETING, {"name": "guitar.tune"})
    assert own.match(grown, "tune my guitar", everything, 1).capability == "guitar.tune"
    assert own.encoder.texts[15:] == ["guitar tune", "tune my guitar"]
    assert own.classifier(OFFICE) is first


def test_more_examples_than_a_fit_has_rows_never_make_it_ask_more():
    from reach_routing.free_text.classifier import Classifier

    read = matcher().encoder.read
    openings = ("", "please ", "hello, ", "quick question: ", "sorry, ", "hi there, ")

    def scores(count):
        fleet = {
            each["name"]: [read(opening + text) for opening in openings[:count] for text in each["examples"]]
            for each in (WEATHER, REFUND, MEETING)
        }
        classifier = Classifier(fleet, most_rows=12)
        assert all(next(classifier.ranked(read(text)))[1] < 0.5 for text in STRANGERS)
        return dict(next(classifier.ranked(read(text))) for text in ASKED)

    for found in map(scores, (1, 2, 6)):
        assert list(found) == list(ASKED.values()) and min(found.values()) > 0.5


def test_the_most_alike_texts_share_a_row_and_never_across_capabilities():
    import numpy as np

    from reach_routing.free_text.grouping import groups

    vectors, labels = np.array([[0.0], [9], [1], [1.5], [1], [30], [34]]), np.array([0, 0, 0, 0, 1, 2, 2])
    assert groups(vectors, labels, 7).tolist() == list(range(7))
    assert groups(vectors, labels, 5).tolist() == [0, 1, 0, 0, 2, 3, 4]
    assert groups(vectors, labels, 3).tolist() == labels.tolist()


def test_a_taught_request_wins_and_teaches_its_like_but_no_other_prohibition():
    lessons = [("I want my money back", "meeting.book"), ("purple walrus for accounting", "refund.send")]
    lessons += [("do not wake me", "weather.query"), ("tune my guitar", "capability.gone")]
    taught = tuple(Example(str(n), *lesson, "ann", n) for n, lesson in enumerate(lessons))
    asked = {
        "i want my  MONEY back": "meeting.book",
        "another purple walrus for accounting, please": "refund.send",
        "do not wake me": "weather.query",
        "do not send the purple walrus for accounting": None,
        "tune my guitar": None,
    }
    assert {text: match(OFFICE, text, taught=taught).capability for text in asked} == asked
    assert routed(OFFICE, "I want my money back") == ["refund.send"]


def test_a_fleet_too_large_for_one_fit_is_matched_alike():
    from reach_routing.free_text.classifier import Classifier
    from reach_routing.free_text.refusal import is_sure

    read = matcher().encoder.read
    nouns = "invoice printer badge laptop contract server parking salary license backup warehouse forklift".split()
    verbs = "create delete list approve rename archive export inspect share lock renew count".split()
    said = wording(fleet(WEATHER, REFUND, MEETING, *(f"{noun}.{verb}" for noun in nouns for verb in verbs)))
    classifier = Classifier({name: [read(text) for text in texts] for name, texts in said.items()}, most_capabilities=0)
    for text, expected in (ASKED | {"renew my parking": "parking.renew", "who painted the Night Watch": None}).items():
        ranked = list(classifier.ranked(read(text)))
        assert (ranked[0][0] if is_sure(ranked[0][1], ranked[1][1]) else None) == expected
        assert len(ranked) == len(said)


@pytest.fixture
def folder(tmp_path):
    """The default encoder, as a user's own folder."""
    from huggingface_hub import hf_hub_download

    matcher()
    for name in ("tokenizer.json", "onnx/model.onnx"):
        cached = hf_hub_download("Xenova/all-MiniLM-L6-v2", name, local_files_only=True)
        (tmp_path / Path(name).name).symlink_to(cached)
    return tmp_path


def encoder(name):
    matcher()
    from reach_tasks.free_text.encoder import Encoder

    return Encoder(str(name))


def pool(folder, **config):
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(config))


def test_a_folder_is_pooled_as_its_files_say(folder):
    by_name = matcher().encoder.embed("will it rain")
    assert encoder(folder).embed("will it rain") @ by_name == pytest.approx(1, abs=1e-5)
    pool(folder, pooling_mode_cls_token=True, pooling_mode_mean_tokens=False)
    assert encoder(folder).embed("will it rain") @ by_name < 0.9
    pool(folder, pooling_mode="weightedmean")
    with pytest.raises(ReachError, match=r"invalid_settings.*pooling is weightedmean"):
        encoder(folder)


def test_a_saved_encoder_needs_no_hub_and_overwrites_nothing(cli, tmp_path):
    saved = Path(cli.json("deploy", "encoder", "saved")["folder"])
    assert not any(each.is_symlink() for each in saved.rglob("*"))
    assert encoder(saved).embed("will it rain") @ matcher().encoder.embed("will it rain") == pytest.approx(1, abs=1e-5)
    assert "not empty" in cli("deploy", "encoder", "saved", status=2).stderr


def test_an_encoder_that_cannot_be_loaded_says_why(folder):
    with pytest.raises(ReachError, match=r"invalid_settings: REACH_ENCODER.*no such folder"):
        encoder(folder / "missing")
    (folder / "model.onnx").unlink()
    with pytest.raises(ReachError, match=r"invalid_settings: REACH_ENCODER.*model\.onnx"):
        encoder(folder)
    shutil.copy(folder / "tokenizer.json", folder / "model.onnx")
    with pytest.raises(ReachError, match=r"invalid_settings: REACH_ENCODER.*[Pp]rotobuf"):
        encoder(folder)
