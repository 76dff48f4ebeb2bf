"""Where traces go, by OpenTelemetry's standard variables. This imports none of its SDK."""

import os

_PROTOCOLS = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}

ENTRY_POINTS = "opentelemetry_traces_exporter"


class BadDestination(Exception):
    """An OTEL_* variable has a value that cannot be used. The message names the variable."""


def wants_traces() -> bool:
    return _chosen() != "none"


def exporter_name() -> str:
    """The name of an installed entry point."""
    from importlib.metadata import entry_points

    name = _chosen()
    if name == "otlp":
        variable, protocol = _otlp_setting("PROTOCOL")
        if (protocol or "grpc") not in _PROTOCOLS:
            raise BadDestination(f"{variable}: {protocol!r} is neither grpc nor http/protobuf")
        return _PROTOCOLS[protocol or "grpc"]
    installed = entry_points(group=ENTRY_POINTS).names
    if name not in installed:
        known = ", ".join(sorted(installed | {"none"}))
        raise BadDestination(f"OTEL_TRACES_EXPORTER: {name!r} is not one of {known}")
    return name


def _chosen() -> str:
    if _read("OTEL_SDK_DISABLED").lower() == "true":
        return "none"
    default = "otlp" if _otlp_setting("ENDPOINT")[1] else "none"
    return _read("OTEL_TRACES_EXPORTER").lower() or default


def _otlp_setting(name: str) -> tuple[str, str]:
    specific, general = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    variable = specific if _read(specific) else general
    return variable, _read(variable)


def _read(variable: str) -> str:
    return os.environ.get(variable, "").strip()
