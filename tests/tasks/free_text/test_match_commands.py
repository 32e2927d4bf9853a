"""`reach classify` and `reach eval`. The sentences and their labels are model-labelled."""

import json
import subprocess
import sys

import pytest

from reach.local.listening import free_port
from reach.local.stack import Stack
from reach.local.supervisor import reach
from reach_routing.common.errors import BadFile
from reach_routing.free_text.scoring import Trial, score
from reach_tasks.free_text.labelled import labelled
from reach_tasks.free_text.matching import matcher
from reach_tasks.ledger import open_ledger

RAIN, MONEY, STRANGER = "will it snow in Bergen tomorrow", "please refund my shoes", "who painted the Night Watch"


@pytest.fixture(scope="module", autouse=True)
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("reach")) as stack:
        stack.agent("weather", {"name": "weather.query", "examples": ["do I need an umbrella", "is a storm coming"]})
        stack.agent("refunds", {"name": "refund.send", "examples": ["I want my money back", "refund my order"]})
        stack.apply(aliases={"weather.today": "weather.query"})
        yield stack


def no_hub(monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


def test_classify_answers_each_line_as_it_arrives_and_follows_the_fleet(stack, monkeypatch):
    matcher()  # caches the encoder, which then needs no hub
    no_hub(monkeypatch)
    with subprocess.Popen(reach("classify"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(line):
            process.stdin.write(line + b"\n"), process.stdin.flush()
            return json.loads(process.stdout.readline())

        first = ask(b"\xef\xbb\xbf" + RAIN.encode() + b"\r")
        assert first["capability"] == "weather.query"
        assert [each["capability"] for each in first["candidates"]] == ["weather.query", "refund.send"]
        assert ask(RAIN.encode()) == first
        held_back = ask(b"please do not refund my order")
        assert (held_back["capability"], held_back["candidates"][0]["capability"]) == (None, "refund.send")
        assert ask(b"") == {"capability": None, "candidates": []}
        assert ask(b"x" * 100_000)["error"]["code"] == ask(b"x" * 32_001)["error"]["code"] == "too_large"
        assert "error" not in ask("天".encode() * 32_000 + b"\r")
        assert ask(b"refund\r my \xff order")["capability"] == "refund.send"
        assert ask(b"tune my guitar")["capability"] is None
        stack.agent("music", "guitar.tune"), stack.apply()
        assert ask(b"tune my guitar")["capability"] == "guitar.tune"
        assert json.loads(process.communicate(MONEY.encode(), timeout=60)[0])["capability"] == "refund.send"
    assert process.returncode == 0


def test_an_unreachable_hub_is_not_a_bad_setting(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    no_hub(monkeypatch)
    assert "encoder_unavailable" in cli("classify", stdin=RAIN, status=1).stderr


def test_without_the_extra_the_error_names_the_install_command():
    program = "import sys; sys.modules['numpy'] = None; from reach.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "classify"], input=RAIN, capture_output=True, text=True)
    assert done.returncode == 1 and "pip install '.[text]'" in done.stderr and "Traceback" not in done.stderr


def test_eval_scores_the_fleet_and_names_what_it_confuses(cli, tmp_path):
    rows = [f"{RAIN},weather.query", f"{MONEY},refund.send", "I want my money back,weather.query", f"{STRANGER},"]
    (tmp_path / "asked.csv").write_text("\n".join(["request,capability", *rows]))
    mistake = {"expected": "weather.query", "matched": "refund.send", "wrong": 1, "asked": 0}
    assert cli.json("eval", "asked.csv") == {
        "requests": 4,
        "out_of_scope": 1,
        "accuracy": 0.6667,
        "coverage": 1,
        "wrong": 0.25,
        "out_of_scope_refused": 1,
        "confused": [mistake | {"examples": ["I want my money back"]}],
    }
    shown = " ".join(cli("eval", "asked.csv").stdout.split())
    assert "accuracy 66.7%" in shown and "weather.query refund.send 1 0 I want my money back" in shown


def test_a_question_is_not_a_wrong_answer():
    report = score([Trial("a", "x", "y", False), Trial("b", None, "x", False), Trial("c", None, "y", True)])
    assert (report["accuracy"], report["coverage"], report["wrong"]) == (0, 0, 0.3333)
    assert [(each["expected"], each["wrong"], each["asked"]) for each in report["confused"]] == [
        (None, 1, 0),
        ("x", 0, 1),
    ]
    assert score([Trial("a", "x", "x", True)])["out_of_scope_refused"] is None


def read(tmp_path, content):
    (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
    return labelled(tmp_path / "file", open_ledger().fleet.fresh())


@pytest.mark.parametrize(
    "content",
    [
        'request,capability\n"rain, 雨?",weather.query\nhello,\n',
        "\ufeffOur requests\r\n\r\nIntent; Text;Note;\r\nWeather.Today;rain, 雨?;o\0k;\r\n;;;\r\n;hello\r\n",
        "request\tcapability\rrain, 雨?\tweather.query\rhello\t",
        '{"request": "rain, 雨?", "capability": "weather.query"}\n\n{"text": "hello", "label": null, "id": 3}',
    ],
)
def test_a_labelled_file_is_read_as_its_writer_meant(tmp_path, content):
    assert read(tmp_path, content) == [("rain, 雨?", "weather.query"), ("hello", None)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("request,capability\n\nrain,wether.query", "line 3: no agent offers.*did you mean weather.query"),
        ("request,capability\nrain, or snow,weather.query", "line 2: more cells"),
        ('request,capability\n"rain,weather.query\nsnow,', "line 2: .*quotes"),
        ("request,capability\n,weather.query", "line 2: request should be some text"),
        ("request,capability,capability\nrain,,weather.query", "line 1: .*capability twice"),
        ("request,capability\nrain;weather.query", "line 2: too few cells"),
        ("request,capability\n", "has no requests"),
        ("request,agent\nrain,weather", "line 1: the column capability is missing"),
        ("Our requests\nquestion;intent\nrain;", "line 2: the column request is missing"),
        ("request,capability\nrain,".encode("utf-16-le"), "line 1: not UTF-8"),
        ("rain,weather.query", "line 1: .*header"),
        ("request,capability\n天气,".encode("gbk"), "line 2: not UTF-8"),
        ('{"request": "rain", "capabilty": "weather.query"}', "line 1: .*named capability"),
        ('{"request": "rain", "capability": 3}', "line 1: capability should be a name"),
        ('[{"request": "rain", "capability": null}]', "line 1: each line should be one JSON object"),
    ],
)
def test_a_bad_labelled_file_gives_its_line_and_cause(tmp_path, content, cause):
    with pytest.raises(BadFile, match=cause):
        read(tmp_path, content)
