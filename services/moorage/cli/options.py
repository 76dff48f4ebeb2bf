"""The options that several commands share. The groups need `@grouped` on the command."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

from moorage.access.settings import SERVER_NAME, Access, AccessError, tls_from
from moorage.cli.errors import CommandFailed
from moorage.cli.flag_values import address, addresses, positive_seconds
from moorage.cli.option_groups import OptionGroup
from moorage.runtime.settings import ANY_LOOPBACK_PORT, Settings

if TYPE_CHECKING:
    from moorage.client import Client

DEFAULT_ADDRESS = "127.0.0.1:7070"
TOKEN_VARIABLE = "MOORAGE_TOKEN"


def option(name: str, metavar: str | None, help: str, *short: str, **more: Any) -> Any:
    """A flag that a MOORAGE_ variable of the same name can set too."""
    variable = f"MOORAGE_{name.upper().replace('-', '_')}"
    return Option(f"--{name}", *short, metavar=metavar, envvar=variable, help=help, **more)


Level = Literal["debug", "info", "warning", "error"]
LogLevel = Annotated[Level, option("log-level", None, "The lowest level that is logged.")]
Listen = Annotated[
    str, option("listen", "HOST:PORT", "Where to serve gRPC. Port 0 is a free one.", parser=address)
]
MetricsListen = Annotated[
    str,
    option("metrics-listen", "HOST:PORT", "Where to serve /metrics and /healthz.", parser=address),
]
Prefix = Annotated[str, option("prefix", "NAME", "The prefix of the cluster's keys in Redis.")]
ServerAddress = Annotated[
    str, option("server", "HOST:PORT", "A queue service.", "-s", parser=addresses)
]
Workers = Annotated[int, Option(min=1, max=64, metavar="N", help="How many workers.")]
Config = Annotated[str | None, Option(metavar="FILE", help="A KubeSchedulerConfiguration.")]
Seed = Annotated[int, option("seed", "N", "Breaks ties between nodes.", min=0, max=2**63 - 1)]
JaegerUrl = Annotated[
    str | None, option("jaeger-url", "URL", "The address of Jaeger's pages, for links to traces.")
]
_ALLOW_HOST = "Another name by which browsers reach the console. Repeatable."
AllowHosts = Annotated[list[str] | None, option("allow-host", "NAME", _ALLOW_HOST)]
FileNamespace = Annotated[
    str | None,
    Option("--namespace", "-n", metavar="NAME", help="For objects that name no namespace."),
]

_Ca = Annotated[str | None, option("tls-ca", "FILE", "Use TLS, and trust these authorities.")]
_Cert = Annotated[str | None, option("tls-cert", "FILE", "The certificate to present.")]
_Key = Annotated[str | None, option("tls-key", "FILE", "The key of that certificate.")]


def _caller_access(
    tls_ca: _Ca = None,
    tls_cert: _Cert = None,
    tls_key: _Key = None,
    tls_server_name: Annotated[
        str, option("tls-server-name", "NAME", "The name in every service's certificate.")
    ] = SERVER_NAME,
    auth_file: Annotated[
        str | None, option("auth-file", "FILE", "The tokens of the services and their clients.")
    ] = None,
    insecure: Annotated[
        bool, option("insecure", None, "Allow addresses beyond loopback without TLS or tokens.")
    ] = False,
) -> Access:
    return Access(tls_ca, tls_cert, tls_key, tls_server_name, False, auth_file, insecure)


CallerAccess = Annotated[Access, OptionGroup(_caller_access)]
"""For a service that only calls others."""


def _service_access(
    access: CallerAccess,
    mutual_tls: Annotated[
        bool, option("mutual-tls", None, "Accept only callers with a certificate from --tls-ca.")
    ] = False,
) -> Access:
    return replace(access, mutual_tls=mutual_tls)


ServiceAccess = Annotated[Access, OptionGroup(_service_access)]


def _redis_access(
    redis_password_file: Annotated[
        str | None,
        option(
            "redis-password-file",
            "FILE",
            "Holds the password of Redis. Or set MOORAGE_REDIS_PASSWORD.",
        ),
    ] = None,
    redis_ca: Annotated[
        str | None, option("redis-ca", "FILE", "An authority to trust for rediss://.")
    ] = None,
) -> Callable[[str], str]:
    def complete(url: str) -> str:
        from moorage.access.redis_url import complete_url, hide_passwords_in_title

        hide_passwords_in_title()
        try:
            return complete_url(url, redis_password_file, redis_ca)
        except AccessError as error:
            raise BadParameter(str(error)) from None

    return complete


RedisAccess = Annotated[Callable[[str], str], OptionGroup(_redis_access)]
"""Completes a Redis URL."""


def _service_settings(
    *,
    redis: Annotated[str, option("redis", "URL", "The Redis that holds the cluster.")],
    complete_url: RedisAccess,
    prefix: Prefix = Settings.prefix,
    listen: Listen = ANY_LOOPBACK_PORT,
    advertise: Annotated[
        str | None,
        option("advertise", "HOST", "Where other services reach this one, if not at --listen."),
    ] = None,
    metrics_listen: MetricsListen = ANY_LOOPBACK_PORT,
    access: ServiceAccess,
    log_level: LogLevel = "info",
) -> Settings:
    url = complete_url(redis)
    return Settings(url, prefix, listen, advertise, metrics_listen, log_level, access=access)


ServiceSettings = Annotated[Settings, OptionGroup(_service_settings)]


@dataclass(frozen=True)
class _Server:
    """A queue service, and how to call it."""

    server: Annotated[
        str,
        option(
            "server",
            "HOST:PORT",
            "Queue services, with commas between them.",
            "-s",
            parser=addresses,
        ),
    ] = DEFAULT_ADDRESS
    request_timeout: Annotated[
        float,
        option(
            "request-timeout",
            "SECONDS",
            "How long one call may take, retries included.",
            parser=positive_seconds,
        ),
    ] = 10.0
    token_file: Annotated[
        str | None, option("token-file", "FILE", f"Holds your token. Or set {TOKEN_VARIABLE}.")
    ] = None
    tls_ca: _Ca = None
    tls_cert: _Cert = None
    tls_key: _Key = None
    tls_server_name: Annotated[
        str | None,
        option(
            "tls-server-name",
            "NAME",
            "The name in the server's certificate, if it is not the host.",
        ),
    ] = None
    insecure: Annotated[
        bool, option("insecure", None, "Send the token beyond loopback even without TLS.")
    ] = False

    @contextmanager
    def connect(self) -> Iterator["Client"]:
        from moorage.client import Client

        timeout, credentials = self.request_timeout, self._credentials()
        with self._advising(), Client(self.server, timeout=timeout, **credentials) as client:
            yield client

    @contextmanager
    def stub(self, kind: Callable[[Any], Any]) -> Iterator[Any]:
        """Yields a stub for a gRPC service that the client does not cover."""
        import grpc

        from moorage.client.connection import connect

        channel, calls = connect(grpc, self.server, **self._credentials())
        with self._advising(), channel:
            yield kind(calls)

    def _credentials(self) -> dict[str, Any]:
        from moorage.access.files import read_secret

        if self.token_file:
            token = read_secret(self.token_file, "token file")
        else:
            token = os.environ.get(TOKEN_VARIABLE, "").strip()
        tls = tls_from(self.tls_ca, self.tls_cert, self.tls_key, self.tls_server_name)
        return {"token": token, "tls": tls, "insecure": self.insecure}

    @contextmanager
    def _advising(self) -> Iterator[None]:
        from moorage.client import Unavailable

        try:
            yield
        except Unavailable as error:
            if "failed to connect" not in str(error):
                raise
            advice = "start a cluster with `moorage up`, or name one with --server"
            raise CommandFailed(f"cannot connect to {self.server}; {advice}") from None


Server = Annotated[_Server, OptionGroup(_Server)]
