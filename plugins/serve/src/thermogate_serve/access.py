"""Access control: refuses requests from web pages, and those without the API key if one is set."""

import hmac
import re

from starlette.datastructures import Headers

from thermogate_serve.errors import ApiError

_LOOPBACK = re.compile(r"(localhost\.?|127(\.\d{1,3}){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_OPEN_PATHS = re.compile(r"/healthz|/readyz(/\w+)?")


def check_access(path: str, headers: Headers, key: str | None) -> None:
    # This server has no pages, so any request from a page is cross-origin.
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        raise ApiError("A web page may not use this server.", code="forbidden_origin", status=403)
    if key is None:
        # Prevent DNS rebinding, where a page's own host name resolves to 127.0.0.1.
        if not _LOOPBACK.fullmatch(headers.get("host", "localhost")):
            message = "Without an API key, the Host header must name a loopback address."
            raise ApiError(message, code="forbidden_host", status=403)
    elif not _OPEN_PATHS.fullmatch(path):
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode(), key.encode()):
            raise ApiError(
                "The API key is missing or wrong.",
                code="invalid_api_key",
                status=401,
                headers={"WWW-Authenticate": "Bearer"},
            )
