"""Keeps web pages of other origins out. A browser sends their forms and sockets without asking.

Each rule rests on a header that a page can't set, or can set only after a preflight.
"""

import socket
from collections.abc import Awaitable, Collection, Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vllm_voxtalker.entrypoints.server.failures import ForbiddenError, failure_response
from vllm_voxtalker.entrypoints.server.request_log import caller_of

Headers = Mapping[str, str]

_FORWARDED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")
_FROM_PLAYGROUND = "x-voxtalker-playground"
_OTHER_ORIGIN = (
    "A page of another origin may use this server only if --allowed-origins names that origin "
    "(* names none), or with a valid key or token. A proxy must pass the browser's Host on, or "
    "set X-Forwarded-Host."
)
_OTHER_HOST = (
    "On loopback, a browser may reach this server only as localhost, by an IP address, or by a "
    "host that --allowed-origins names. A proxy must set X-Forwarded-Host or Via."
)


class BrowserGuard:
    """Stands inside the check of keys, and outside vLLM's CORS, which answers named origins."""

    def __init__(self, app: ASGIApp, origins: Collection[str], has_keys: bool) -> None:
        self._app = app
        self._for_any_origin = CORSMiddleware(app, ["*"], ["*"], ["*"], expose_headers=["*"])
        self._origins = set(origins) - {"*"}
        self._hosts = {"localhost", socket.gethostname().lower(), *map(_name_in, self._origins)}
        self._has_keys = has_keys

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        """Not a coroutine, so that it is no part of a request after this."""
        app = self._answer_for(scope) if _may_be_a_browser(scope) else self._app
        return app(scope, receive, send)

    def _answer_for(self, scope: Scope) -> ASGIApp:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        # An <audio> element sends no Origin.
        origin = headers.get("origin") or "/".join(headers.get("referer", "").split("/")[:3])
        if origin in self._origins or _is_playground(scope):
            return self._app
        is_foreign = self._is_foreign(scope, headers)
        is_preflight = scope.get("method") == "OPTIONS"  # it never carries the key that follows
        if caller_of(scope).key_owner or (self._has_keys and is_preflight):
            return self._for_any_origin if is_foreign else self._app
        if is_foreign:
            return failure_response(ForbiddenError(_OTHER_ORIGIN))
        if self._may_be_rebound(scope, headers):
            return failure_response(ForbiddenError(_OTHER_HOST))
        return self._app if "origin" in headers else self._not_for_embedding

    def _is_foreign(self, scope: Scope, headers: Headers) -> bool:
        if site := headers.get("sec-fetch-site"):  # sent only over HTTPS, and to localhost
            is_link = scope.get("method") == "GET" and headers.get("sec-fetch-dest") == "document"
            return site not in ("same-origin", "none") and not is_link
        if "origin" not in headers:
            return False
        hosts = [headers.get("host", "")]
        if not self._has_keys:  # so other origins' preflights fail, and they can set no header
            if _FROM_PLAYGROUND in headers:
                return False
            hosts += headers.get("x-forwarded-host", "").split(",")
        return _authority_in(headers["origin"]) not in filter(None, map(_authority_in, hosts))

    def _may_be_rebound(self, scope: Scope, headers: Headers) -> bool:
        """Whether a page's own name may have been made to resolve to this machine's loopback."""
        local, host = _address((scope.get("server") or [""])[0]), headers.get("host", "")
        if not (local and local.is_loopback) or _is_proxied(headers):
            return False
        if "sec-fetch-mode" in headers and headers.get("origin") != f"http://{host}":
            return False  # the browser checked a certificate, or went to localhost
        name = _name_in(f"//{host}")
        return not (name in self._hosts or name.endswith(".localhost") or _address(name))

    async def _not_for_embedding(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Over plain HTTP, only the browser knows whose <audio> element asked for a stored clip."""

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                policy = b"cross-origin-resource-policy", b"same-origin"
                message = {**message, "headers": [*message.get("headers", ()), policy]}
            await send(message)

        await self._app(scope, receive, send_with_policy)


def _may_be_a_browser(scope: Scope) -> bool:
    """WebSocket libraries make up an Origin, and a page can change no header of a handshake."""
    headers = dict(scope.get("headers", ()))
    return (
        b"accept-language" in headers
        or b"sec-fetch-site" in headers
        or headers.get(b"user-agent", b"").startswith(b"Mozilla/")
        or (b"origin" in headers and scope["type"] == "http")
    )


def _is_playground(scope: Scope) -> bool:
    """Its files hold no secret, and its scripts are fetched with an Origin."""
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    return scope.get("method") == "GET" and f"{path}/".startswith("/playground/")


def _is_proxied(headers: Headers) -> bool:
    """A page may set X-Forwarded-For on its own origin's requests, but not Via or Connection."""
    connection = headers.get("connection", "").lower()
    is_forwarded = "keep-alive" not in connection and any(name in headers for name in _FORWARDED)
    return is_forwarded or connection == "close" or "via" in headers


def _authority_in(origin: str) -> str:
    """A host and its port, unless that is a default."""
    authority = origin.strip().lower().rpartition("://")[2].rstrip("/")
    return authority.removesuffix(":80").removesuffix(":443")


def _name_in(url: str) -> str:
    with suppress(ValueError):
        return urlsplit(url).hostname or url
    return url


def _address(text: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(text.removeprefix("::ffff:"))
    return None
