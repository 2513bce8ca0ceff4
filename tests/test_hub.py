"""The real hub client against a small local server that answers as the hub does."""

import hashlib
import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import run_python

COMMIT = "1" * 40
SHARDS = {"model-00001-of-00002.safetensors": b"first" * 50, "model-00002-of-00002.safetensors": b"second" * 50}
FILES = {
    "config.json": b"{}",
    "tokenizer_config.json": b'{"do_lower_case": false}',
    "model.safetensors.index.json": json.dumps({"weight_map": dict(enumerate(SHARDS))}).encode(),
    "pytorch_model.bin": b"not needed",
    **SHARDS,
}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        files = FILES | ({"config.json": b'{"model_type": "t5"}'} if "/t5/" in path else {})
        if "/absent" in path:
            self.reply(401, {"X-Error-Code": "RepoNotFound"})
        elif "/revision/v9" in path:
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        elif "/tree/" in path:
            tree = [{"type": "file", "path": name, "size": len(b), "oid": digest(b)} for name, b in files.items()]
            self.reply(200, {}, json.dumps(tree).encode())
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in FILES]
            self.reply(200, {}, json.dumps({"id": "a/b", "sha": COMMIT, "siblings": siblings}).encode())
        elif "/gated" in path:
            self.reply(401, {"X-Error-Code": "GatedRepo"})
        else:
            name = path.rpartition("/")[2]
            content = files[name]
            self.server.fetched.add(name)
            headers = {"X-Repo-Commit": COMMIT, "ETag": f'"{digest(content)}"'}
            self.reply(200, headers, content, cut=name == self.server.cut_short)

    do_HEAD = do_GET

    def reply(self, status, headers, body=b"", cut=False):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET" and not cut:
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def digest(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.cut_short, server.fetched = None, set()
        threading.Thread(target=server.serve_forever, daemon=True).start()

        def find(*names, offline=False):
            """For each `name@revision`, a line with the files that were fetched or with the error."""
            code = """
                import sys, time, extrabert as eb
                from extrabert.model.checkpoints.files import find_checkpoint
                time.sleep = lambda seconds: None  # The client waits between its tries.
                for name, _, revision in (given.partition("@") for given in sys.argv[1:]):
                    try:
                        print(*sorted(path.name for path in find_checkpoint(name, revision or None).iterdir()))
                    except eb.ExtrabertError as error:
                        print(error)
            """
            own = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}
            others = {name: value for name, value in os.environ.items() if not re.match("HF_|HUGGING", name)}
            settings = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": str(int(offline))}
            settings["HF_HUB_ETAG_TIMEOUT"] = "1500000000"  # As people write "never".
            return run_python(code, *names, env=others | own | settings).splitlines()

        server.find = find
        yield server
        server.shutdown()


def test_each_refusal_names_its_own_cause(hub):
    absent, gated, revision = hub.find("a/absent", "a/gated", "a/model@v9")
    assert "neither a folder nor a model" in absent
    assert "is gated" in gated
    assert "no revision 'v9'" in revision


@pytest.mark.parametrize("cut_short", ["tokenizer_config.json", "model-00002-of-00002.safetensors"])
def test_an_interrupted_download_is_never_taken_for_a_whole_one(hub, cut_short):
    hub.cut_short = cut_short
    assert "not whole in the cache" in hub.find("a/model")[0]
    assert "not whole in the cache" in hub.find("a/model", offline=True)[0]
    hub.cut_short = None
    assert hub.find("a/model")[0].split() == sorted(FILES.keys() - {"pytorch_model.bin"})


def test_an_unsupported_architecture_is_refused_before_its_weights_are_fetched(hub):
    assert "'t5' model" in hub.find("a/t5")[0] and hub.fetched == {"config.json"}
