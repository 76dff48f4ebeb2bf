"""Which fields of the Kubernetes API are dropped, and what an unknown one means."""

from moorage.objects import (
    autoscaling,
    controllers,
    devices,
    disks,
    gangs,
    kueue,
    kueue_configuration,
    meta,
    native_gangs,
    node,
    operators,
    pod,
    policy,
    resource_claims,
    rules,
    storage,
)

# In these, no misspelt field could change a placement unnoticed, so any other field is dropped.
OPEN_TYPES: frozenset[type[meta.Model]] = frozenset(
    {
        controllers.JobCondition,
        controllers.JobStatus,
        controllers.StatefulSetStatus,
        disks.AWSElasticBlockStoreVolumeSource,
        disks.AzureDiskVolumeSource,
        disks.CinderVolumeSource,
        disks.GCEPersistentDiskVolumeSource,
        disks.ISCSIVolumeSource,
        disks.PortworxVolumeSource,
        disks.RBDVolumeSource,
        disks.VsphereVirtualDiskVolumeSource,
        kueue.Condition,
        node.NodeCondition,
        operators.AutoscalerOptions,
        operators.HeadGroupSpec,
        operators.MlPolicy,
        operators.MpiPolicy,
        operators.OperatorStatus,
        operators.RayClusterSpec,
        operators.RayJobSpec,
        operators.ReplicatedJobStatus,
        operators.RunPolicy,
        operators.RuntimePatch,
        operators.RuntimeRef,
        operators.TrainingRuntimeSpec,
        pod.CSIVolumeSource,
        pod.ContainerStatus,
        pod.NodeAllocatableResourceClaimStatus,
        pod.PodCondition,
        pod.ExtendedResourceClaimStatus,
        resource_claims.AllocatedDeviceStatus,
        resource_claims.DeviceCondition,
        storage.CSIPersistentVolumeSource,
        storage.ObjectReference,
        storage.PersistentVolumeClaimStatus,
        storage.PersistentVolumeStatus,
    }
)

# These exist only to place pods, so a field that is new to one of them bears on placement too.
PLACING_TYPES: frozenset[type[meta.Model]] = frozenset(
    {
        meta.LabelSelector,
        meta.LabelSelectorRequirement,
        devices.Device,
        devices.DeviceAttribute,
        devices.DeviceSelector,
        devices.DeviceTaintSelector,
        devices.ResourceSliceSpec,
        pod.PodSchedulingGroup,
        resource_claims.DeviceClaim,
        resource_claims.DeviceConstraint,
        resource_claims.DeviceRequest,
        resource_claims.DeviceSubRequest,
        resource_claims.ExactDeviceRequest,
        pod.WorkloadReference,
        *(each for each in meta.Model.__subclasses__() if each.__module__ == rules.__name__),
        *(each for each in meta.Model.__subclasses__() if each.__module__ == native_gangs.__name__),
    }
)

UNSUPPORTED_FIELDS: dict[type[meta.Model], tuple[str, ...]] = {
    controllers.JobSpec: ("scheduling",),
    kueue_configuration.KueueConfiguration: (
        "admissionFairSharing",
        "managedJobsNamespaceSelector",
        "manageJobsWithoutQueueName",
        "waitForPodsReady",
    ),
    kueue_configuration.DeviceClassMapping: ("sources",),
    devices.Device: ("nodeAllocatableResourceMappings", "nodeAllocatableResources"),
    devices.DeviceAttribute: ("bools", "ints", "strings", "versions"),
    devices.DeviceTaintSelector: ("deviceClassName", "selectors"),
    devices.ResourceSliceSpec: ("skipNodeOperations",),
}
"""They bear on placement, and are not honoured."""

_SHARED_SOURCES = """azureFile cephfs fc flexVolume flocker glusterfs hostPath nfs
    photonPersistentDisk quobyte scaleIO storageos"""

# A type also ignores what its bases do.
_IGNORED: dict[type[meta.Model], str] = {
    meta.Object: "apiVersion kind status",
    meta.ObjectMeta: """selfLink deletionGracePeriodSeconds finalizers managedFields
        clusterName""",
    meta.OwnerReference: "blockOwnerDeletion",
    rules.Taint: "timeAdded",
    pod.PodSpec: """automountServiceAccountToken dnsConfig dnsPolicy
        enableServiceLinks ephemeralContainers evictionResponders hostAliases hostIPC hostPID
        hostname
        hostnameOverride imagePullSecrets os readinessGates restartPolicy securityContext
        serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain
        terminationGracePeriodSeconds""",
    pod.Container: """args command env envFrom imagePullPolicy lifecycle livenessProbe
        readinessProbe resizePolicy securityContext startupProbe stdin stdinOnce
        terminationMessagePath terminationMessagePolicy tty volumeDevices workingDir""",
    pod.ContainerPort: "name",
    pod.ResourceRequirements: "claims",
    pod.Volume: f"{_SHARED_SOURCES} configMap downwardAPI emptyDir gitRepo projected secret",
    pod.ImageVolumeSource: "pullPolicy",
    pod.PodStatus: """ephemeralContainerStatuses hostIP hostIPs message observedGeneration podIP
        podIPs qosClass reason resize volumeHealth""",
    # A driver's configuration bears on no placement. A bridge reads it from the cluster itself.
    devices.DeviceClassSpec: "config",
    devices.DeviceTaint: "timeAdded",
    devices.ResourceSliceSpec: "partitionTypeAttribute",
    resource_claims.DeviceClaim: "config",
    resource_claims.AllocatedDevice: "skipNodeOperations",
    resource_claims.AllocatedDevices: "config",
    resource_claims.AllocationResult: "allocationTimestamp",
    resource_claims.ResourceClaimTemplateSpec: "metadata",
    gangs.PodGroupSpec: "scheduleTimeoutSeconds",
    native_gangs.NativePodGroupSpec: "podGroupTemplateRef workloadRef",
    native_gangs.NativeWorkloadSpec: "controllerRef",
    kueue_configuration.KueueConfiguration: """clientConnection controller featureGates health
        integrations internalCertManagement leaderElection metrics multiKueue namespace
        objectRetentionPolicies pprofBindAddress tls visibilityServer webhook""",
    kueue.LocalQueueSpec: "fairSharing",
    kueue.WorkloadPriorityClass: "description",
    kueue.TopologyRequest: "podIndexLabel subGroupCount subGroupIndexLabel",
    kueue.PodSetAssignment: "delayedTopologyRequest topologyAssignment",
    kueue.WorkloadStatus: """admissionChecks clusterName
        accumulatedPastExexcutionTimeSeconds nominatedClusterNames preemptionGates requeueState
        resourceRequests schedulingStats unhealthyNodes""",
    node.NodeSpec: "configSource externalID podCIDR podCIDRs podPreemptionPolicy providerID",
    node.NodeStatus: """addresses config daemonEndpoints features nodeInfo phase runtimeHandlers
        volumesAttached volumesInUse""",
    policy.PriorityClass: "description",
    policy.Namespace: "spec",
    policy.PodDisruptionBudgetStatus: "conditions observedGeneration",
    policy.ServiceSpec: """allocateLoadBalancerNodePorts clusterIP clusterIPs externalIPs
        externalName externalTrafficPolicy healthCheckNodePort internalTrafficPolicy ipFamilies
        ipFamilyPolicy loadBalancerClass loadBalancerIP loadBalancerSourceRanges ports
        publishNotReadyAddresses sessionAffinity sessionAffinityConfig trafficDistribution type""",
    storage.PersistentVolumeSpec: f"""{_SHARED_SOURCES} iscsi local mountOptions
        persistentVolumeReclaimPolicy rbd""",
    storage.PersistentVolumeClaimSpec: "dataSource dataSourceRef",
    storage.PersistentVolumeClaimTemplate: "apiVersion kind status",
    storage.VolumeResourceRequirements: "limits",
    storage.StorageClass: "allowVolumeExpansion mountOptions parameters reclaimPolicy",
    storage.CSINodeDriver: "nodeID",
    storage.CSIDriverSpec: """attachRequired fsGroupPolicy nodeAllocatableUpdatePeriodSeconds
        podInfoOnMount requiresRepublish seLinuxMount serviceAccountTokenInSecrets tokenRequests
        volumeLifecycleModes""",
    storage.VolumeAttachmentSource: "inlineVolumeSpec",
    controllers.DeploymentSpec: "minReadySeconds progressDeadlineSeconds revisionHistoryLimit",
    controllers.ReplicaSetSpec: "minReadySeconds",
    controllers.ReplicationControllerSpec: "minReadySeconds",
    controllers.StatefulSetSpec: """minReadySeconds persistentVolumeClaimRetentionPolicy
        revisionHistoryLimit serviceName""",
    controllers.DaemonSetSpec: "minReadySeconds revisionHistoryLimit",
    autoscaling.HorizontalPodAutoscalerSpec: "behavior metrics targetCPUUtilizationPercentage",
    controllers.JobSpec: """managedBy manualSelector selector successPolicy
        ttlSecondsAfterFinished""",
    operators.JobSetSpec: """coordinator failurePolicy managedBy network startupPolicy
        successPolicy ttlSecondsAfterFinished""",
    operators.ReplicatedJob: "dependsOn groupName",
    operators.PyTorchJobSpec: "elasticPolicy nprocPerNode",
    operators.ReplicaSpec: "restartPolicy",
    operators.WorkerGroupSpec: "idleTimeoutSeconds labels rayStartParams resources scaleStrategy",
    operators.LeaderWorkerSetSpec: "networkConfig rolloutStrategy startupPolicy",
    operators.LeaderWorkerTemplate: """persistentVolumeClaimRetentionPolicy restartPolicy
        subGroupPolicy""",
    operators.TrainJobSpec: "annotations initializer labels managedBy",
    operators.Trainer: "args command env image numProcPerNode",
    operators.JobTemplatePatch: "metadata",
    operators.PodSpecPatch: """containers imagePullSecrets initContainers schedulingGates
        securityContext serviceAccountName""",
}


def ignored_fields(model: type[meta.Model]) -> frozenset[str]:
    """The fields that a manifest may give for this type besides those that it holds."""
    return frozenset(name for base in model.__mro__ for name in _IGNORED.get(base, "").split())
