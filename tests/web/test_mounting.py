"""Several instances in one server: each has its own login and origins."""

import asyncio

from aiohttp.test_utils import TestClient, TestServer

from stream_app import Settings
from stream_app.web.server import build
from tests.support.events import event


def test_no_instance_takes_anothers_token_origins_or_size_limit(instance):
    first = Settings.load(**instance.config, token="one", cors_origins="*", feed=False, max_record_size="1KiB")
    other = Settings.load(**instance.config | {"name": f"{first.name}-b"}, token="two", feed=False)
    prefix, large = f"/instances/{other.name}", event("a", 1_780_000_000, {"text": "x" * 2000})

    async def check():
        async with TestClient(TestServer(build(first, other))) as client:

            async def ask(path, token, **options):
                headers = {"Authorization": f"Bearer {token}", "Origin": "https://a.example"}
                response = await client.request("POST" if options else "GET", path, headers=headers, **options)
                return response.status, "Access-Control-Allow-Origin" in response.headers

            assert await ask("/conformance", "one") == (200, True)
            assert await ask("/conformance", "two") == (401, True)
            assert await ask(f"{prefix}/conformance", "two") == (200, False)
            assert await ask(f"{prefix}/conformance", "one") == (401, False)
            assert await ask(f"{prefix}/static/page.js", "none") == await ask(f"{prefix}/", "none") == (200, False)
            assert await ask("/webhooks/spatial-update", "one", json=large, chunked=True) == (413, False)
            assert await ask(f"{prefix}/webhooks/spatial-update", "two", json=large) == (202, False)

    asyncio.run(check())
