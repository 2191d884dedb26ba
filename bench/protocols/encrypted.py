"""The same callers and servers over TLS, for --tls."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from protocols import web
from trace_services import servers


@contextlib.contextmanager
def certified() -> Iterator[None]:
    """Makes the programs that start meanwhile speak TLS."""
    with servers.certificate() as pem, mock.patch.dict(os.environ, TLS_PEM=str(pem)):
        yield


def nginx(listen: str, version: str, **options: Any) -> AbstractContextManager[Any]:
    pem = os.environ["TLS_PEM"]
    settings = f"ssl_certificate {pem}; ssl_certificate_key {pem}; ssl_protocols TLSv{version};"
    server: AbstractContextManager[Any] = servers.nginx(
        page_bytes=40_000, site=web.SITE + settings, listen=f"ssl {listen}", **options)
    return server


@contextlib.contextmanager
def postgres() -> Iterator[Any]:
    """It takes only a key that is its own user's alone."""
    with servers.certificate() as pem:
        if os.geteuid() == 0:
            shutil.chown(pem, "nobody")
        pem.chmod(0o600)
        settings = ["ssl=on", f"ssl_cert_file={pem}", f"ssl_key_file={pem}"]
        with servers.postgres(options=[f"--{each}" for each in settings]) as server:
            yield server


SCENARIOS = {
    **{f"tls_{name}": web.SCENARIOS[name]
       for name in ("http1_node", "http2_node", "grpc_shared", "grpc_separate")},
    "tls_http1_pipeline": web.SCENARIOS["http1_pipeline"]._replace(server=lambda: nginx("", "1.2")),
    "tls_http2_nginx": web.SCENARIOS["http2_nginx"]._replace(server=lambda: nginx("http2", "1.3")),
}


def play(scenario: web.WebScenario, count: int, age: str,
         watching: Callable[[int], AbstractContextManager[Any]]) -> dict[str, web.Call]:
    """Both programs run before `watching` does, so they are probed before their first call."""
    with certified(), scenario.server() as server, web.call(
            scenario, server.port, count, "later" if age == "new" else age) as make_calls:
        with watching(server.port):
            return make_calls()
