"""What Kubernetes' controllers would do: make and remove pods as their owners and nodes change."""

import logging
import time
from itertools import groupby, islice

from msgspec.structs import replace

from moorage.controllers import Create, remake
from moorage.controllers.names import free_key, name_in
from moorage.coordinator.view import View
from moorage.objects.decode import decode
from moorage.objects.errors import InvalidInput
from moorage.objects.pod import Pod
from moorage.store import backlog, intake, keys, records, writing
from moorage.store.errors import StoreFull
from moorage.store.reading import PAGE, StoredPod, read_pods, read_tombstones
from moorage.store.records import PodChange
from moorage.store.transaction import Transaction

log = logging.getLogger(__name__)

_FULL_STORE_PAUSE = 1.0
_WARNING_PERIOD = 60.0


class Upkeep:
    def __init__(self, view: View, lease: str) -> None:
        self._view = view
        self._lease = lease
        self.created = 0
        """How many pods it has queued; for the reader to clear."""
        self._resume_at: float | None = None
        """Set while controllers wait for room."""
        self._warn_at = 0.0

    async def step(self) -> bool:
        """Does a bounded amount of work, and says whether there was any."""
        # A real cluster has its own controllers.
        worked = not self._view.mirror and (
            await self._clear_lost_nodes() or await self._reconcile()
        )
        worked = worked or await self._bury()
        if worked:
            await self._view.catch_up()
        return worked

    def evict(
        self, transaction: Transaction, old: StoredPod, change: PodChange, now: float
    ) -> None:
        """Removes a pod, and makes it again if it has a controller that is not stored here."""
        writing.remove_pod(transaction, old, change)
        owned, namespace = old.record.ownership, old.record.key.partition("/")[0]
        if owned is None or self._view.controllers.is_doomed(old.record.key):
            return
        if self._view.controllers.owns(namespace, owned.owner):
            change.replaced = not (change.what == "lost" and owned.owner.startswith("DaemonSet/"))
        elif manifest := remake(old.load()):
            pod = decode(manifest, log.warning)
            assert isinstance(pod, Pod)
            if pod.key != old.record.key:
                # The name is taken if this pod was evicted once before, and applied again.
                name = name_in(free_key(pod.key, self._view.pod_keys))
                pod = replace(pod, metadata=replace(pod.metadata, name=name))
                transaction.expect(keys.MANIFESTS, pod.key, None)
            order = records.read_ticket(old.record.ticket)[0]
            writing.create_pod(transaction, intake.stamped(pod, now), order, 0, now)
            change.replaced = True

    async def _clear_lost_nodes(self) -> bool:
        view, cluster = self._view, self._view.cluster
        lost = [
            key for kind, key in view.tombstones if kind == "Node" and key not in cluster.nodes.rows
        ]
        stranded = list(
            islice((key for node in lost for key in sorted(cluster.pods_on(node))), PAGE)
        )
        if not stranded:
            return False
        reading, transaction = await read_pods(view.store, stranded), Transaction(self._lease)
        for old in reading.pods.values():
            if old.binding and old.binding.node == cluster.pods[old.record.key].node:
                transaction.expect(keys.objects("Node"), old.binding.node, None)
                if old.binding.reserved:
                    writing.release(transaction, old, reading.now)
                else:
                    self.evict(
                        transaction, old, PodChange("lost", old.record, old.binding), reading.now
                    )
        await transaction.write(view.store)
        return True

    async def _reconcile(self) -> bool:
        is_due = self._resume_at is not None and time.monotonic() >= self._resume_at
        if is_due and await self._room():
            self._resume_at = None
            self._view.controllers.retry_set_aside()
        actions = self._view.controllers.reconcile(PAGE)
        room = await self._room() if actions else 0
        for _, alike in groupby(actions, lambda action: getattr(action, "controller", None)):
            run = list(alike)
            if isinstance(run[0], Create):
                if room:
                    await self._create([each for each in run[:room] if isinstance(each, Create)])
                if len(run) > room:
                    self._hold(run[0].controller, "the pending pods are at maxPendingPods", 0)
                room = max(room - len(run), 0)
            else:
                references = [(action.kind, action.key) for action in run]
                await intake.delete(self._view.store, references, self._lease)
        return bool(actions)

    async def _create(self, actions: list[Create]) -> None:
        view, controller = self._view, actions[0].controller
        orders = [records.order_of(view.orders[controller], action.ordinal) for action in actions]
        try:
            objects = [decode(action.manifest, log.warning) for action in actions]
            trace = view.trace_requests[controller]
            made, _ = await intake.apply(
                view.store, objects, lease=self._lease, orders=orders, trace=trace, owner=controller
            )
        except StoreFull as error:
            self._hold(controller, str(error), _FULL_STORE_PAUSE)
        except InvalidInput as error:
            log.error("%s %s cannot make its pods: %s", *controller, error)
            view.controllers.set_aside(controller)
        else:
            self.created += sum(each.kind == "Pod" for each in made)

    async def _room(self) -> int:
        limit = self._view.profiles.config.max_pending_pods
        return max(limit - await backlog.pending_pods(self._view.store), 0)

    def _hold(self, controller: tuple[str, str], why: str, pause: float) -> None:
        now = time.monotonic()
        self._view.controllers.set_aside(controller)
        self._resume_at = max(self._resume_at or 0, now + pause)
        if now >= self._warn_at:
            self._warn_at = now + _WARNING_PERIOD
            log.warning("%s %s waits to make its pods: %s", *controller, why)

    async def _bury(self) -> bool:
        """Drops tombstones, now that nothing remains to be done about them."""
        view = self._view
        done = list(islice(view.tombstones, PAGE))
        if not done:
            return False
        names = [f"{kind}/{key}" for kind, key in done]
        transaction = Transaction(self._lease)
        for name, stored in zip(names, await read_tombstones(view.store, names), strict=True):
            transaction.expect(keys.TOMBSTONES, name, stored)
            transaction.unset(keys.TOMBSTONES, name)
        if not (await transaction.write(view.store)).conflicts:
            for tombstone in done:
                del view.tombstones[tombstone]
        return True
