"""Where Ollama listens, which must be on this host."""

import ipaddress
from urllib.parse import urlsplit

_DEFAULT_PORT = 11434


def parse_address(typed: str) -> tuple[str, int] | None:
    """As `OLLAMA_HOST` is written. `None` unless it is on loopback. No name is looked up."""
    typed = typed.strip()
    try:
        url = urlsplit(typed if "://" in typed else f"http://{typed}")
        port = url.port or _DEFAULT_PORT
        is_local_name = url.hostname in (None, "localhost")
        ip = ipaddress.ip_address("127.0.0.1" if is_local_name else str(url.hostname))
    except ValueError:
        return None
    if url.scheme != "http" or url.username or url.path not in ("", "/", "/v1", "/v1/"):
        return None
    if ip.is_unspecified:  # Ollama was told to listen on every address, loopback among them.
        return "127.0.0.1" if ip.version == 4 else "::1", port
    return (str(ip), port) if ip.is_loopback else None
