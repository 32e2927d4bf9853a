"""Files on a real S3 server: SeaweedFS, on loopback."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from reach import File, ReachError, submit_task
from reach.local.listening import free_port, is_open
from reach.testing import eventually
from reach_tasks.files.store import open_store
from reach_tasks.lifecycle import file_erasure, managing
from reach_tasks.reports import file_store
from tests.reach.files.conftest import remote

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="needs seaweedfs")


@pytest.fixture
def bucket(reach_stack, monkeypatch):
    stack, folder = reach_stack, reach_stack.folder
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    user = {"name": "reach", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    (folder / "weed").mkdir()
    options = ports | {"ip": "127.0.0.1", "dir": "weed", "s3.config": "s3.json", "s3.port.iceberg": 0}
    options |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 64, "volume.max": 32}
    options |= {"volume.minFreeSpace": "0", "filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock"}
    stack.s3 = stack.run(["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())], "weed")
    eventually(lambda: is_open(ports["s3.port"]), 90)
    master = f"127.0.0.1:{ports['master.port']}.{ports['master.port.grpc']}"
    create = b"s3.bucket.create -name files"
    subprocess.run(["weed", "shell", f"-master={master}"], input=create, check=True, timeout=60, cwd=folder)
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    cloud = {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret", "REGION": "us-east-1", "ALLOW_HTTP": "true"}
    for name, value in (cloud | {"ENDPOINT": f"http://127.0.0.1:{ports['s3.port']}"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    stack.configure(files_url="s3://files/fleet")
    eventually(lambda: file_store.trouble() is None, 60)
    return stack


def test_a_file_lives_in_a_bucket_until_its_task_goes(bucket):
    bucket.agent("remote", "remote", remote)
    bucket.start()
    bucket.gateway()
    content = os.urandom(11 * 2**20)
    handle = submit_task.delay("remote", {"do": "upload", "doc": File.upload(content), "none": File.upload(b"")})
    made = File(handle.get(60)["result"])
    file_erasure.erase_unused(bucket.ledger)
    assert made.read() == content[::-1]
    with made.open() as opened:
        copy = File.upload(opened)
    assert copy.read() == content[::-1]
    managing.delete(bucket.ledger, submit_task.delay("remote", {"doc": copy}).get(60)["task_id"])
    managing.delete(bucket.ledger, handle.id)
    assert [key for key, _ in open_store().under("")] == ["fleet"]

    kept = File.upload(b"kept")
    bucket.kill(bucket.s3, signal.SIGKILL)
    with pytest.raises(ReachError, match="store_unavailable"):
        submit_task.delay("remote", {"doc": kept})
    assert "cannot be used" in file_store.trouble()
    assert submit_task.delay("remote", {"n": 1}).get(60)["result"] == {"n": 1}
