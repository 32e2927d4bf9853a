import pytest

from reach import ReachError
from reach_tasks.settings import settings


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("REACH_KEEP_FINISHED_S", "inf", "should be less than"),
        ("REACH_PUBLIC_URL", "gateway:8787", "should be a URL"),
        ("REACH_MAX_ITEMS", "10k", "should be a whole number, with no unit"),
    ],
)
def test_a_bad_setting_is_refused_by_name(monkeypatch, name, value, cause):
    monkeypatch.setenv(name, value)
    with pytest.raises(ReachError, match=f"invalid_settings: {name}: {cause}"):
        settings.__wrapped__()
