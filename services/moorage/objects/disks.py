"""Disks that a pod or a PersistentVolume names directly, without a CSI driver."""

from msgspec import field

from moorage.objects.meta import Model


class GCEPersistentDiskVolumeSource(Model, frozen=True, kw_only=True):
    pd_name: str
    read_only: bool = False


class AWSElasticBlockStoreVolumeSource(Model, frozen=True, kw_only=True):
    volume_id: str = field(name="volumeID")
    read_only: bool = False


class ISCSIVolumeSource(Model, frozen=True, kw_only=True):
    iqn: str
    read_only: bool = False


class RBDVolumeSource(Model, frozen=True, kw_only=True):
    monitors: tuple[str, ...] = ()
    image: str
    pool: str = ""
    read_only: bool = False


class AzureDiskVolumeSource(Model, frozen=True, kw_only=True):
    disk_uri: str = field(name="diskURI")


class CinderVolumeSource(Model, frozen=True, kw_only=True):
    volume_id: str = field(name="volumeID")


class PortworxVolumeSource(Model, frozen=True, kw_only=True):
    volume_id: str = field(name="volumeID")


class VsphereVirtualDiskVolumeSource(Model, frozen=True, kw_only=True):
    volume_path: str


class InTreeDisks(Model, frozen=True, kw_only=True):
    """The sources that count towards a CSI driver's limit once migrated. At most one is set."""

    gce_persistent_disk: GCEPersistentDiskVolumeSource | None = None
    aws_elastic_block_store: AWSElasticBlockStoreVolumeSource | None = None
    azure_disk: AzureDiskVolumeSource | None = None
    cinder: CinderVolumeSource | None = None
    portworx_volume: PortworxVolumeSource | None = None
    vsphere_volume: VsphereVirtualDiskVolumeSource | None = None
