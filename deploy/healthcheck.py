"""Exits with 0 if the service on this host at MOORAGE_LISTEN's port reports that it is serving."""

import os
import sys

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

port = os.environ["MOORAGE_LISTEN"].rpartition(":")[2]
with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
    try:
        status = HealthStub(channel).Check(HealthCheckRequest(), timeout=3).status
    except grpc.RpcError as error:
        sys.exit(error.details())
if status != HealthCheckResponse.SERVING:
    sys.exit(HealthCheckResponse.ServingStatus.Name(status))
