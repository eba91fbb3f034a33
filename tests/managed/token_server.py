"""An OIDC token server on the loopback address, whose JWTs Kafka's own validator checks."""

import base64
import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

SECRET = "s3cret+of/the=client"


def _text(data):
    return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).decode().strip("=")


def openssl(*arguments, input=None, cwd=None):
    return subprocess.run(
        ["openssl", *map(str, arguments)], input=input, cwd=cwd, check=True, capture_output=True
    ).stdout


class TokenServer(ThreadingHTTPServer):
    """Set `answer` to a status and a body to have that in place of a token."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.life_s, self.answer, self.asked = f"http://127.0.0.1:{self.server_port}/token", 60, None, []
        self._key, self.jwks = folder / "issuer.key", folder / "jwks.json"
        openssl("genrsa", "-out", self._key, 2048)
        modulus = bytes.fromhex(openssl("rsa", "-in", self._key, "-noout", "-modulus").decode().split("=")[1])
        self.jwks.write_text(json.dumps({"keys": [{"kty": "RSA", "kid": "1", "n": _text(modulus), "e": "AQAB"}]}))
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def table(self, **changes):
        """The `[kafka]` table of a client of this server."""
        login = {"token_endpoint_url": self.url, "client_id": "app", "client_secret": SECRET, "scope": "kafka"}
        table = {f"sasl_oauthbearer_{name}": value for name, value in (login | changes).items()}
        return table | {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "OAUTHBEARER"}

    def token(self, audience):
        now = int(time.time())
        claims = {"sub": "app", "iss": "test", "aud": audience, "iat": now, "exp": now + 1 + self.life_s}
        signed = f"{_text({'alg': 'RS256', 'kid': '1'})}.{_text(claims)}"
        return f"{signed}.{_text(openssl('dgst', '-sha256', '-sign', self._key, input=signed.encode()))}"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        form, server = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())), self.server
        server.asked.append(self.path)
        login = "Basic " + base64.b64encode(f"app:{SECRET}".encode()).decode()
        if server.answer:
            status, body = server.answer
        elif self.headers["Authorization"] != login or form["grant_type"] != "client_credentials":
            status, body = 401, {"error": "invalid_client"}
        else:
            status, body = 200, {"access_token": server.token(form["scope"]), "expires_in": server.life_s}
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass
