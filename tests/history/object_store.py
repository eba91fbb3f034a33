"""SeaweedFS as a real S3 server on loopback. conda-forge has it as `seaweedfs`."""

import json
import os
import subprocess
import urllib.request
from urllib.error import HTTPError

import s3fs

from stream_app.kafka.local.cluster import free_port
from tests.support.instance import wait_for

ABSENT = "SeaweedFS's `weed` is not on the PATH"
KEY, SECRET, BUCKET = "tester", "not-a-secret", "maps"


class LocalS3:
    def __init__(self, folder):
        self._folder = folder
        ports = {
            f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        }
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
