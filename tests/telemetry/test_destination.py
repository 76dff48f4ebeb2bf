import pytest

from moorage.telemetry.destination import BadDestination, exporter_name, wants_traces

ENDPOINT = {"EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4317"}
CASES = {
    "nothing set": ({}, None),
    "set but empty": ({"TRACES_EXPORTER": "", "EXPORTER_OTLP_ENDPOINT": ""}, None),
    "an endpoint alone": (ENDPOINT, "otlp_proto_grpc"),
    "an endpoint for traces": ({"EXPORTER_OTLP_TRACES_ENDPOINT": "x"}, "otlp_proto_grpc"),
    "turned off": (ENDPOINT | {"TRACES_EXPORTER": "none"}, None),
    "the SDK disabled": (ENDPOINT | {"SDK_DISABLED": "TRUE"}, None),
    "Zipkin": (ENDPOINT | {"TRACES_EXPORTER": "zipkin_json"}, "zipkin_json"),
    "the protocol for traces wins": (
        ENDPOINT
        | {"EXPORTER_OTLP_PROTOCOL": "grpc", "EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"},
        "otlp_proto_http",
    ),
}


@pytest.mark.parametrize(("variables", "expected"), CASES.values(), ids=CASES)
def test_the_standard_variables_choose_the_exporter(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    assert (exporter_name() if wants_traces() else None) == expected


def test_a_protocol_that_is_not_supported_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
    with pytest.raises(BadDestination, match="OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json'"):
        exporter_name()
