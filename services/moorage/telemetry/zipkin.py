"""Zipkin's JSON, with several services in one request."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from opentelemetry.exporter.zipkin.json import ZipkinExporter
from opentelemetry.exporter.zipkin.json.v2 import JsonV2Encoder
from opentelemetry.exporter.zipkin.node_endpoint import NodeEndpoint
from opentelemetry.sdk.resources import SERVICE_NAME


class _EachSpansService(JsonV2Encoder):
    """The stock encoder gives all spans the first one's service, and a cycle must go whole."""

    def serialize(self, spans: Sequence[Any], local_endpoint: NodeEndpoint) -> str:
        by_service = defaultdict(list)
        for span in spans:
            by_service[span.resource.attributes[SERVICE_NAME]].append(span)
        lists = []
        for service, own in by_service.items():
            local_endpoint.service_name = service
            lists.append(super().serialize(own, local_endpoint)[1:-1])
        return f"[{','.join(lists)}]"


def zipkin_exporter() -> ZipkinExporter:
    exporter = ZipkinExporter()
    exporter.encoder = _EachSpansService()  # type: ignore[assignment]
    return exporter
