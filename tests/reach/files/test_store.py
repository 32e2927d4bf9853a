"""Where REACH_FILES_URL leads. No request is made."""

import pytest

from reach import ReachError
from reach_tasks.files import store


@pytest.mark.parametrize(("scheme", "key"), [("s3", "bucket"), ("gs", "bucket"), ("az", "container_name")])
def test_a_url_names_a_bucket_and_a_prefix_in_it(monkeypatch, scheme, key):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")
    for cloud in ("AWS", "GOOGLE", "AZURE"):
        monkeypatch.setenv(f"{cloud}_SKIP_SIGNATURE", "true")
    objects = store._opened(f"{scheme}://box/one/two/")._objects
    assert (objects.config[key], objects.prefix) == ("box", "one/two")


@pytest.mark.parametrize("url", ["memory:///", "gcs://box", "gs://"])
def test_another_url_is_refused(url):
    with pytest.raises(ReachError, match="REACH_FILES_URL"):
        store._opened(url)
