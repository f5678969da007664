"""Checkpoints by name, from a hub that the test serves itself."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.processes import run_script
from tests.vulkan.api.language.test_gguf import written

FIRST, LATER = "1" * 40, "2" * 40
OPEN = """
    import sys
    from targets import vulkan
    from targets.vulkan.api.language.sources import open_checkpoint

    for name in sys.argv[1:]:
        try:
            print(open_checkpoint(name).path)
        except vulkan.ModelError as error:
            print(error)
"""


class Hub(BaseHTTPRequestHandler):
    """One repository, whose branch moves to an empty commit once anything has been fetched."""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        hub, path = self.server, urlsplit(self.path).path
        path, commit = path.replace("/main", f"/{hub.branch}"), hub.branch if "/main" in path else FIRST
        listing = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in hub.files.items()
        ]
        pages = {f"/owner/model/resolve/{FIRST}/{name}": data for name, data in hub.files.items()}
        pages[f"/api/models/owner/model/tree/{FIRST}"] = json.dumps(listing).encode()
        pages[f"/api/models/owner/model/revision/{FIRST}"] = json.dumps({"id": "", "sha": FIRST}).encode()
        body = pages.get(path, b"")
        if body and self.command == "GET":
            hub.branch = LATER
        self.send_response(200 if body else 404)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body


@pytest.fixture
def opened(tmp_path):
    """Opens names on a hub of these files, and gives a line for each."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.branch = FIRST
        threading.Thread(target=hub.serve_forever).start()

        def open_names(files, *names, offline=False):
            hub.files = files
            environment = {
                "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
                "HF_HUB_CACHE": str(tmp_path / "hub"),
                "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
                "HF_HUB_OFFLINE": str(int(offline)),
                "no_proxy": "127.0.0.1",
            }
            return run_script(OPEN, *names, folder=tmp_path, environment=environment).splitlines()

        yield open_names
        hub.shutdown()


def test_a_checkpoint_comes_from_one_commit_and_then_opens_offline(checkpoint, opened, tmp_path):
    single, reference, _ = checkpoint("llama")
    sharded = shutil.copytree(single, tmp_path / "sharded", ignore=shutil.ignore_patterns("*.safetensors"))
    reference.save_pretrained(sharded, max_shard_size="60KB")
    files = {path.name: path.read_bytes() for path in sharded.iterdir()}
    unwanted = {"model_ema.safetensors": b"stray", "onnx/config.json": b"{}"}
    found, missing = opened(files | unwanted, "owner/model", "owner/other")
    folder = tmp_path / "hub" / "models--owner--model" / "snapshots" / FIRST
    assert found == str(folder)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == files
    assert missing.startswith("owner/other is no folder, and could not be downloaded")
    assert opened({}, "owner/model", offline=True) == [found]


def test_a_gguf_file_comes_from_a_folder_of_its_repository(opened, tmp_path):
    written("llama", tmp_path / "model.gguf")
    files = {"small/model.gguf": (tmp_path / "model.gguf").read_bytes(), "large.gguf": b"other"}
    (found,) = opened(files, "owner/model/small/model.gguf")
    assert found.endswith(f"{FIRST}/small/model.gguf")
    assert not list(tmp_path.rglob("large.gguf"))
