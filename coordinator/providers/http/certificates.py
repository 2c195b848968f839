"""Loads the trusted certificates, which takes 30 ms each time, no more often than is needed."""

import os
import ssl
import sys
import threading
from functools import cache
from importlib import import_module
from typing import Any

from coordinator.providers.failures import Failure

_IMPORTING = threading.Lock()


def tls_context() -> ssl.SSLContext:
    """Trusts SSL_CERT_FILE, else SSL_CERT_DIR, else the system's store, as MCP connections do."""
    file, folder = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    try:
        return _context_for(file, folder)
    except OSError as error:
        source = f"SSL_CERT_FILE ({file})" if file else "the system"
        message = f"Cannot load the certificates of {source}: {error}"
        raise Failure(message, "fatal", refused=True) from None


@cache
def _context_for(file: str | None, folder: str | None) -> ssl.SSLContext:
    if file:
        return ssl.create_default_context(cafile=file)
    if folder:
        return ssl.create_default_context(capath=folder)
    if sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
        return ssl.create_default_context()
    # httpx2 also finds a store that OpenSSL does not know, such as macOS's. It is slow to import.
    import httpx2

    return httpx2.create_ssl_context()


def import_aiohttp() -> None:
    """Import aiohttp, without the wait for the certificates of its two default TLS contexts.

    It makes both while it is imported, and has no setting to skip that. We use neither. If other
    code in this process does, that context loads its certificates for its first connection.
    """
    with _IMPORTING:
        importer = threading.current_thread()
        load = ssl.SSLContext.set_default_verify_paths

        def load_later(context: ssl.SSLContext) -> None:
            if threading.current_thread() is not importer:
                load(context)
                return

            def load_and_wrap(*arguments: Any, **options: Any) -> ssl.SSLObject:
                load(context)
                vars(context).pop("wrap_bio", None)
                return context.wrap_bio(*arguments, **options)

            vars(context)["wrap_bio"] = load_and_wrap  # asyncio calls it for each connection

        ssl.SSLContext.set_default_verify_paths = load_later  # type: ignore[method-assign,assignment]
        try:
            import_module("aiohttp")
        finally:
            ssl.SSLContext.set_default_verify_paths = load  # type: ignore[method-assign]
