"""For each kind of controller, the function that plans its pods and the one that counts them."""

from collections.abc import Callable, Iterator
from typing import Any

from moorage.controllers.actions import Action, Ref
from moorage.controllers.daemons import daemon_progress, plan_daemon_set
from moorage.controllers.deployments import deployment_progress, plan_deployment
from moorage.controllers.jobs import plan_job
from moorage.controllers.operators import plan_operator
from moorage.controllers.progress import Progress
from moorage.controllers.replicas import plan_replicas
from moorage.controllers.state import ControllerState
from moorage.controllers.stateful import plan_stateful_set, stateful_progress
from moorage.objects.jobs import OPERATOR_KINDS

PLANNERS: dict[str, Callable[[Any, Ref, ControllerState], Iterator[Action]]] = {
    "Deployment": plan_deployment,
    "ReplicaSet": plan_replicas,
    "ReplicationController": plan_replicas,
    "StatefulSet": plan_stateful_set,
    "DaemonSet": plan_daemon_set,
    "Job": plan_job,
    **dict.fromkeys(OPERATOR_KINDS, plan_operator),
}
ROLLOUTS: dict[str, Callable[[Any, Ref, ControllerState], Progress]] = {
    "Deployment": deployment_progress,
    "StatefulSet": stateful_progress,
    "DaemonSet": daemon_progress,
}
