"""`PUT` and `DELETE` of a fence. The answer is 202, since the workers apply the change once they have read it."""

from collections.abc import Callable
from typing import Any

from aiohttp import web
from confluent_kafka import KafkaException

from ..core.faults import shown
from ..core.formats.codecs import from_json
from ..errors import StreamAppError
from ..kafka.clients import describe
from ..settings import Settings
from ..ways_in.sender import Sender
from .pool import Pool
from .posts import POSTS, unavailable
from .responses import Refusal, json_response

ROUTE = r"/collections/fences/items/{id:[\s\S]+}"
_SCOPE = ("when", "valid_from", "valid_until")
# An item of the collection has the last four too, so it can be changed and put back.
_MEMBERS = ("geometry", "properties", *_SCOPE, "type", "id", "bbox", "links")


def setup(app: web.Application, settings: Settings) -> None:
    # With one thread, every partition gets this server's changes in the same order.
    editor = _FenceEditor(settings, Pool(app, "changes of fences", threads=1))
    app.router.add_put(ROUTE, editor.put)
    app.router.add_delete(ROUTE, editor.delete)


class _FenceEditor:
    def __init__(self, settings: Settings, pool: Pool) -> None:
        self._settings, self._pool = settings, pool
        self._sender: Sender | None = None

    async def put(self, request: web.Request) -> web.Response:
        fence_id, posts = request.match_info["id"], request.app[POSTS]

        def set_fence(sender: Sender) -> None:
            feature = _feature_of(body, fence_id)
            scope = {name: feature[name] for name in _SCOPE if name in feature}
            sender.set_fence(fence_id, feature.get("geometry"), feature.get("properties"), **scope)  # type: ignore[arg-type]

        with posts.pending(request):
            body = await posts.body_of(request)
            return await self._write(fence_id, set_fence)

    async def delete(self, request: web.Request) -> web.Response:
        fence_id = request.match_info["id"]
        return await self._write(fence_id, lambda sender: sender.remove_fence(fence_id))

    async def _write(self, fence_id: str, change: Callable[[Sender], None]) -> web.Response:
        def write() -> None:
            try:
                self._sender = self._sender or Sender(self._settings)
                change(self._sender)
                self._sender.flush()
            except (ValueError, RecursionError) as error:
                raise Refusal(400, str(error)) from None
            except (StreamAppError, KafkaException) as error:
                self._sender = None
                raise unavailable(describe(error)) from None

        await self._pool.run(write)
        return json_response({"fence": fence_id}, 202)


def _feature_of(body: bytes, fence_id: str) -> dict[str, Any]:
    try:
        feature = from_json(body)
    except ValueError as error:
        raise ValueError(f"The body is not JSON ({error}): send a GeoJSON Feature.") from None
    if not isinstance(feature, dict) or "geometry" not in feature:
        raise ValueError("The body has no `geometry`: send a GeoJSON Feature.")
    if unknown := sorted(feature.keys() - _MEMBERS):
        raise ValueError(f"A fence has no member {shown(unknown[0])}: use {', '.join(_MEMBERS[:5])}.")
    if str(feature.get("id", fence_id)) != fence_id:
        raise ValueError("The Feature's `id` differs from the one in the path: leave it out.")
    if isinstance(properties := feature.get("properties"), dict) and properties.get("feature_id") == fence_id:
        del properties["feature_id"]  # The collection adds this column.
    return feature
