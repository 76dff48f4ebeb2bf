"""Sorts the kinds that are not stored into those with no bearing on scheduling, and unknown ones.

The list of the former is closed, so a kind that nobody has looked at is never passed over.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from moorage.wording import some

_ALL = "*"
_NO_BEARING = {
    group: frozenset(kinds.split())
    for group, kinds in {
        "": """ComponentStatus ConfigMap Endpoints Event PodTemplate Secret ServiceAccount""",
        "acme.cert-manager.io": "Order",
        "admissionregistration.k8s.io": """ValidatingAdmissionPolicy
            ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration""",
        "apiextensions.k8s.io": _ALL,
        "apiregistration.k8s.io": _ALL,
        "apps": "ControllerRevision",
        "argoproj.io": """AnalysisTemplate AppProject ClusterAnalysisTemplate
            ClusterWorkflowTemplate WorkflowTemplate""",
        "bitnami.com": "SealedSecret",
        "cert-manager.io": _ALL,
        "certificates.k8s.io": _ALL,
        "cilium.io": "CiliumClusterwideNetworkPolicy CiliumNetworkPolicy",
        "cloud.google.com": "BackendConfig",
        "coordination.k8s.io": _ALL,
        "discovery.k8s.io": _ALL,
        "events.k8s.io": _ALL,
        "extensions": "Ingress NetworkPolicy PodSecurityPolicy",
        "external-secrets.io": _ALL,
        "flowcontrol.apiserver.k8s.io": _ALL,
        # A Gateway is not among them: some implementations start a proxy for each.
        "gateway.networking.k8s.io": """BackendTLSPolicy GatewayClass GRPCRoute HTTPRoute
            ReferenceGrant TCPRoute TLSRoute UDPRoute""",
        "metrics.k8s.io": _ALL,
        "monitoring.coreos.com": """AlertmanagerConfig PodMonitor Probe PrometheusRule
            ScrapeConfig ServiceMonitor""",
        "networking.gke.io": "FrontendConfig ManagedCertificate",
        "networking.istio.io": _ALL,
        "networking.k8s.io": _ALL,
        "policy": "PodSecurityPolicy",
        "rbac.authorization.k8s.io": _ALL,
        "route.openshift.io": _ALL,
        "secrets-store.csi.x-k8s.io": _ALL,
        "security.istio.io": _ALL,
        "snapshot.storage.k8s.io": _ALL,
        "storage.k8s.io": "VolumeAttributesClass",
        "traefik.io": _ALL,
    }.items()
}
_CHANGES_PODS = "it may change the pods that others make"
_DOUBTS = {
    "CronJob": "no run of it is counted; simulate and plan start one with --cron-jobs",
    "MutatingAdmissionPolicy": _CHANGES_PODS,
    "MutatingAdmissionPolicyBinding": _CHANGES_PODS,
    "MutatingWebhookConfiguration": _CHANGES_PODS,
    "VerticalPodAutoscaler": _CHANGES_PODS,
}
_MAY_MAKE_PODS = "it may make pods, and none is counted"


class UnknownObject(NamedTuple):
    """An object that may make or change pods in a way that is not modelled."""

    kind: str
    namespace: str
    name: str
    reason: str
    is_dumped: bool
    """Whether it came from a real cluster, whose dump has the pods that it has made so far."""


def group_of(document: dict[str, Any]) -> str:
    return str(document["apiVersion"]).rpartition("/")[0]


def doubt_about(document: dict[str, Any]) -> str:
    """Why an object of a kind that is not stored could matter, or "" if it cannot."""
    kind, harmless = document["kind"], _NO_BEARING.get(group_of(document), ())
    if kind in harmless or _ALL in harmless:
        return ""
    if kind == "MutatingWebhookConfiguration" and not _hooks_pods(document):
        return ""
    return _DOUBTS.get(kind, _MAY_MAKE_PODS)


def _hooks_pods(configuration: dict[str, Any]) -> bool:
    makers = {
        "*",
        "*/*",
        "pods",
        "deployments",
        "replicasets",
        "statefulsets",
        "daemonsets",
        "jobs",
    }
    try:
        rules = (r for hook in configuration.get("webhooks") or () for r in hook.get("rules") or ())
        return any(
            not makers.isdisjoint(rule["resources"])
            and not {"*", "", "apps", "batch"}.isdisjoint(rule["apiGroups"])
            for rule in rules
        )
    except (AttributeError, KeyError, TypeError):
        return True


def warnings_about(unknown: Iterable[UnknownObject]) -> Iterator[str]:
    """One for each kind and reason."""
    names = defaultdict(list)
    for each in unknown:
        names[each.kind, each.reason].append("/".join(filter(None, (each.namespace, each.name))))
    for (kind, reason), keys in names.items():
        yield f"{kind} {some(keys)} is not modelled; {reason}"
