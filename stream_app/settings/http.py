"""Where a process serves HTTP, and who may call it."""

from typing import Annotated

from pydantic import AfterValidator, ByteSize, SecretStr

from .kinds import Group, Text, setting


def _printable_secret(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value()
    if not text or text != text.strip() or not text.isprintable():
        raise ValueError("write printable text with no space at either end")
    return secret


Secret = Annotated[SecretStr, AfterValidator(_printable_secret)]


class Listening(Group):
    host: Text = setting("127.0.0.1", "The address on which to serve HTTP.")
    port: int | None = setting(
        None, "The HTTP port: 8080 for `serve`, 6066 for a worker, and none for other commands.", ge=0, le=65535
    )


class HttpAccess(Group):
    token: Secret | None = setting(None, "The bearer token that `serve` asks of every caller.")
    hmac_secret: Secret | None = setting(None, "Lets in a post that is signed with it in X-Hub-Signature-256.")
    max_pending_size: ByteSize = setting("64MiB", "Posts that may wait for Kafka; past it the answer is 429.", ge=1024)
