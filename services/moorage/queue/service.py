"""The queue service. It holds no state of its own, so any number of them can run."""

from moorage.queue.api import Api
from moorage.queue.dispatcher import Dispatcher
from moorage.queue.leader_link import LeaderLink
from moorage.queue.log_tail import LogTail
from moorage.queue.maintenance_api import MaintenanceApi
from moorage.queue.mirror_api import MirrorApi
from moorage.queue.quota_api import QuotaApi
from moorage.runtime.host import Host
from moorage.v1.internal_pb2_grpc import add_DispatcherServicer_to_server
from moorage.v1.maintenance_pb2_grpc import add_MaintenanceServicer_to_server
from moorage.v1.mirror_pb2_grpc import add_MirrorServicer_to_server
from moorage.v1.quota_pb2_grpc import add_QuotaServicer_to_server
from moorage.v1.scheduler_pb2_grpc import add_SchedulerServicer_to_server


class QueueService:
    serves: tuple[str, ...] = (
        "moorage.v1.Scheduler",
        "moorage.v1.Quota",
        "moorage.v1.Maintenance",
        "moorage.v1.Dispatcher",
        "moorage.v1.Mirror",
    )

    def __init__(self, host: Host) -> None:
        self._tail = LogTail(host.store)
        self._dispatcher = Dispatcher(host.store)
        self._leader = LeaderLink(host.store)
        self._api = Api(host, self._tail, self._leader)
        self._quota = QuotaApi(host, self._leader)
        self._maintenance = MaintenanceApi(host)
        add_MaintenanceServicer_to_server(self._maintenance, host.server)  # type: ignore[arg-type]
        add_QuotaServicer_to_server(self._quota, host.server)  # type: ignore[arg-type]
        add_DispatcherServicer_to_server(self._dispatcher, host.server)  # type: ignore[arg-type]
        add_MirrorServicer_to_server(MirrorApi(host.store), host.server)  # type: ignore[arg-type]
        add_SchedulerServicer_to_server(self._api, host.server)  # type: ignore[arg-type]

    async def run(self) -> None:
        try:
            await self._tail.run()
        finally:
            await self._quota.estimator.close()
            await self._dispatcher.workers.keep_only(set())
            await self._leader.close()
            await self._maintenance.services.keep_only(set())
