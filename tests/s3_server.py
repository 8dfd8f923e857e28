"""An S3 server on loopback, whose requests a test can watch and fail."""

import importlib.util
import logging
import threading
import uuid

import pytest
from launchers import require

_ERROR = "<?xml version='1.0'?><Error><Code>{}</Code><Message>injected</Message></Error>"
_STATUSES = {"SlowDown": "503 Slow Down", "AccessDenied": "403 Forbidden"}
SECRET = "secret-that-must-not-be-shown"


class Server:
    """moto, behind a hook. `intercept(method, path)` may give the code of an error to answer with."""

    def __init__(self):
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.intercept = None
        self._app, self._lock = create_backend_app("s3"), threading.Lock()
        self.http = make_server("127.0.0.1", 0, self._answer, threaded=True)

    def _answer(self, request, start):
        with self._lock:  # moto is not safe under threads
            if code := self.intercept and self.intercept(request["REQUEST_METHOD"], request["PATH_INFO"]):
                request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
                start(_STATUSES[code], [("Content-Type", "application/xml")])
                return [_ERROR.format(code).encode()]
            return list(self._app(request, start))


class Bucket:
    """A fresh bucket at `url`. Its methods go straight to the server's store, past any `intercept`."""

    def __init__(self, server):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        self.server, self.name = server, f"bucket-{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self._store = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._bucket = self._store.create_bucket(self.name, "us-east-1")

    def put(self, objects, folder):
        for name, content in objects.items():
            self._store.put_object(self.name, f"{folder}/{name}", content.encode() if type(content) is str else content)

    def objects(self, folder):
        """Everything under a folder, by the rest of its name."""
        keys = sorted(key for key in list(self._bucket.keys) if key.startswith(f"{folder}/"))
        return {key[len(folder) + 1 :]: self._bucket.keys[key].value for key in keys}

    def open_uploads(self):
        return list(self._bucket.multiparts)


@pytest.fixture(scope="session")
def s3_server():
    require(all(map(importlib.util.find_spec, ("moto", "flask", "s3fs"))), "moto[server] with s3fs")
    server = Server()
    threading.Thread(target=server.http.serve_forever, daemon=True).start()
    yield server
    server.http.shutdown()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A `Bucket`. This process and its children reach only that server, with keys that mean nothing."""
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_server.http.port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": "/dev/null",
        "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3", "FSSPEC_S3_ENDPOINT_URL"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield Bucket(s3_server)
    s3_server.intercept = None
