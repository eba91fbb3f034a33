"""SeaweedFS as a real S3 server on loopback. conda-forge has it as `seaweedfs`."""

import http.client
import json
import os
import subprocess
import threading
import urllib.request
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from urllib.error import HTTPError

import s3fs

from stream_app.kafka.local.cluster import free_port
from tests.support.instance import wait_for

ABSENT = "SeaweedFS's `weed` is not on the PATH"
KEY, SECRET, BUCKET = "tester", "not-a-secret", "maps"


class LocalS3:
    def __init__(self, folder):
        self._folder = folder
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        numbers = set()
        while len(numbers) < len(names):  # The system may offer the same free port twice.
            numbers.add(free_port())
        ports = dict(zip(names, numbers, strict=True))
        login = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [login]}))
        flags = ports | {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "master.telemetry": "false"}
        flags |= {
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
            "master.volumeSizeLimitMB": 16,
            "volume.max": 64,
        }
        self._command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        self.address = f"http://127.0.0.1:{ports['s3.port']}"
        # With these, AWS's client looks for no login or server anywhere else.
        self.env = {"AWS_ENDPOINT_URL": self.address, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        self.env |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1", "NO_PROXY": "127.0.0.1"}
        self.env |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull, "no_proxy": "127.0.0.1"}

    def start(self):
        """Call it with `env` in the environment."""
        with (self._folder / "weed.log").open("ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)
        wait_for(self._answers, 90, "SeaweedFS")
        self.files = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        self.files.makedirs(BUCKET, exist_ok=True)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _answers(self):
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.address, timeout=2).close()
        except HTTPError:
            pass
        except OSError:
            return False
        return True


@contextmanager
def failing_now_and_then(s3):
    """A proxy that answers the first request of each kind with 500 or 503. Yields its address, and those kinds."""
    failed, statuses = set(), cycle([(500, "InternalError"), (503, "ServiceUnavailable")])

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if (kind := (self.command, ".parquet" in self.path)) not in failed:
                failed.add(kind)
                status, code = next(statuses)
                content = f"<Error><Code>{code}</Code></Error>".encode()
                headers = [("Content-Length", len(content))]
            else:
                with closing(http.client.HTTPConnection(s3.address.removeprefix("http://"))) as server:
                    passed = {name: value for name, value in self.headers.items() if name != "Expect"}
                    server.request(self.command, self.path, body, passed)
                    answer = server.getresponse()
                    status, content = answer.status, answer.read()
                    headers = [
                        pair for pair in answer.getheaders() if pair[0] not in ("Transfer-Encoding", "Content-Length")
                    ]
                    headers.append(("Content-Length", answer.getheader("Content-Length", len(content))))
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_PUT = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}", failed
        finally:
            proxy.shutdown()
