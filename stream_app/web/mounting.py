"""One server may serve several instances. The first is at the root, and each other under `/instances/NAME`."""

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

PREFIX = web.AppKey("prefix", str)
# The application of each of the server's instances, by the instance's name.
INSTANCES = web.AppKey("instances", dict[str, web.Application])


def mount(apps: dict[str, web.Application]) -> web.Application:
    """Join the instances' applications, which are given by name. Returns the first, with the others inside it."""
    first, *others = apps
    root, prefixes = apps[first], {first: ""} | {name: f"/instances/{name}" for name in others}
    for name, app in apps.items():
        app[PREFIX], app[INSTANCES] = prefixes[name], apps
    if others:
        root.middlewares[:] = [_only_for(root, middleware) for middleware in root.middlewares]
    for name in others:
        root.add_subapp(prefixes[name], apps[name])
    return root


def app_of(request: web.Request) -> web.Application:
    """The application of the instance that the request is for. In the root's hooks, `request.app` is the root."""
    return request.match_info.apps[-1]


def route_of(request: web.Request) -> str | None:
    """The pattern of the request's route, such as `/features/{id}`, without the instance's prefix."""
    resource = request.match_info.route.resource
    return None if resource is None else resource.canonical.removeprefix(app_of(request).get(PREFIX, ""))


def own_path(request: web.Request) -> str:
    """The request's path as it was sent, without the instance's prefix."""
    return request.rel_url.raw_path.removeprefix(app_of(request)[PREFIX])


def _only_for(app: web.Application, middleware: Middleware) -> Middleware:
    """aiohttp applies the root's middlewares to the others' requests too, but each instance has its own login."""

    @web.middleware
    async def if_own(request: web.Request, handler: Handler) -> web.StreamResponse:
        return await (middleware(request, handler) if app_of(request) is app else handler(request))

    return if_own
