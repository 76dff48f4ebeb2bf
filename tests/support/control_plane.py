"""A real Kubernetes control plane on loopback, for tests and benchmarks.

No kubelet runs, so nodes are plain objects, and a bound pod that is deleted stays until it is
deleted again with a grace period of 0.
"""

import json
import secrets
import ssl
import subprocess
import time
import urllib.error
import urllib.request

from tests.support.processes import PATIENCE_SECONDS, free_port
from tests.support.programs import ROOT, require_program

NAMESPACE = "moorage"
BRIDGE_ACCOUNT = "moorage-bridge"

# Each of these leaves something for a controller or a kubelet to finish.
_UNWANTED_ADMISSION = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"


def eventually(check, what="the condition", seconds=PATIENCE_SECONDS):
    """The first true result of `check`, asked less and less often to spare the server."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (result := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.3, 0.25)
    return result


class Refused(Exception):
    """The API server answered with an error."""

    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class ControlPlane:
    """etcd and kube-apiserver with RBAC, in a `with` block. Files and logs go to `folder`."""

    def __init__(self, folder, *apiserver_flags):
        self.folder = folder
        self.processes = {}
        self.token, self._scheduler_token = secrets.token_hex(16), secrets.token_hex(16)
        self.port, self._etcd_port, self._peer_port = free_port(), free_port(), free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.etcd_address = f"127.0.0.1:{self._etcd_port}"
        self.certificate = folder / "apiserver.crt"
        self._key = folder / "apiserver.key"
        self._apiserver_flags = apiserver_flags
        # An earlier control plane may have left much data, which both programs read as they start.
        self._has_data = (folder / "etcd").exists()
        self._start_seconds = PATIENCE_SECONDS * (10 if self._has_data else 1)

    def __enter__(self):
        for program in ("etcd", "kube-apiserver", "kubectl", "openssl"):
            require_program(program)
        # All programs join this shell's process group. It ends them when its input closes, which
        # happens even if this process is killed.
        self._warden = subprocess.Popen(
            ["sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0
        )
        try:
            self._make_credentials()
            self._start_etcd()
            self.start_apiserver()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._warden.communicate()
        for process in self.processes.values():
            process.wait()

    def spawn(self, name, *command, **options):
        """Starts a program that ends with the control plane at the latest."""
        assert name not in self.processes, f"{name} already runs"
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._warden.pid,
                **options,
            )
        return self.processes[name]

    def stop(self, name):
        """Kills "apiserver", "controllers", "scheduler", or what `spawn` started."""
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def request(self, method, path, body=None):
        """An administrator's request, in JSON. PATCH is a merge patch."""
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = urllib.request.Request(
            self.url + path,
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={"Authorization": f"Bearer {self.token}", "Content-Type": media},
        )
        try:
            with self.opener.open(request, timeout=PATIENCE_SECONDS) as reply:
                is_json = reply.headers.get_content_type() == "application/json"
                return json.load(reply) if is_json else reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                raise Refused(error.code, error.read().decode()) from None

    def kubectl(self, *arguments, input=None):
        """What kubectl prints for an administrator. It must succeed, and without a warning."""
        options = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/kubectl"]
        done = subprocess.run(
            ["kubectl", *options, "--warnings-as-errors", *map(str, arguments)],
            input=input,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, *manifests):
        """Creates or updates objects of any kind. For many objects, `request` is cheaper."""
        items = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
        self.kubectl("apply", "--server-side", "--validate=false", "-f", "-", input=items)

    def bridge_kubeconfig(self, *, read_only=False):
        """Credentials with only the rights that deploy/kubernetes gives the bridge.

        With `read_only`, they are a dry run's, and belong to an account of their own.
        """
        shipped = ROOT / "deploy/kubernetes"
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        files = [f"--filename={shipped}/base/rbac.yaml", f"--filename={shipped}/live/rbac.yaml"]
        self.kubectl("apply", "--validate=false", *files)
        if not read_only:
            return self.account_kubeconfig(BRIDGE_ACCOUNT)
        account = {"kind": "ServiceAccount", "name": "reader", "namespace": NAMESPACE}
        metadata = {"name": "reader", "namespace": NAMESPACE}
        self.apply(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "metadata": {"name": "reader"},
                "roleRef": {"kind": "ClusterRole", "name": "moorage-read"},
                "subjects": [account],
            },
        )
        return self.account_kubeconfig("reader")

    def account_kubeconfig(self, account):
        path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token"
        token = self.request("POST", path, {"spec": {}})["status"]["token"]
        return self._write_kubeconfig(account, token)

    def start_apiserver(self):
        """After `stop("apiserver")`, starts it again with the same port, data and credentials."""
        self.spawn(
            "apiserver",
            "kube-apiserver",
            f"--etcd-servers=http://{self.etcd_address}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self._key}",
            f"--token-auth-file={self.folder}/tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self._key}",
            f"--service-account-signing-key-file={self._key}",
            "--service-cluster-ip-range=10.0.0.0/16",
            "--endpoint-reconciler-type=none",
            f"--disable-admission-plugins={_UNWANTED_ADMISSION}",
            *self._apiserver_flags,
        )
        eventually(self._is_ready, "kube-apiserver", self._start_seconds)

    def restart_apiserver(self):
        self.stop("apiserver")
        self.start_apiserver()

    def start_controllers(self, *controllers):
        """Starts kube-controller-manager with only these, such as "deployment", "replicaset"."""
        self.spawn(
            "controllers",
            require_program("kube-controller-manager"),
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
        )

    def start_scheduler(self, *flags, rate_limit=None, metrics_port=0, **settings):
        """Starts kube-scheduler as its usual user.

        `rate_limit` has the `qps` and `burst` of its requests, which otherwise have no limit. It
        serves /metrics on `metrics_port`, with the API server's certificate.
        """
        kubeconfig = self._write_kubeconfig("scheduler", self._scheduler_token)
        file = self.folder / "scheduler.json"
        document = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(kubeconfig), **(rate_limit or {"qps": -1})},
            **settings,
        }
        file.write_text(json.dumps(document))
        program = require_program("kube-scheduler")
        serving = (
            f"--secure-port={metrics_port}",
            "--bind-address=127.0.0.1",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={self._key}",
            "--authorization-always-allow-paths=/metrics",
        )
        self.spawn("scheduler", program, f"--config={file}", *serving, *flags)

    def _make_credentials(self):
        key = ["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", self._key]
        certificate = ["req", "-x509", "-key", self._key, "-out", self.certificate]
        subject = ["-subj", "/CN=apiserver", "-addext", "subjectAltName=IP:127.0.0.1"]
        for arguments in (key, certificate + subject):
            subprocess.run(["openssl", *arguments], check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(
            f"{self.token},admin,admin,system:masters\n"
            f"{self._scheduler_token},system:kube-scheduler,scheduler\n"
        )
        self.kubeconfig = self._write_kubeconfig("admin", self.token)
        self.tls = ssl.create_default_context(cafile=self.certificate)
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.tls)
        )

    def _write_kubeconfig(self, user, token):
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        file = self.folder / f"{user}.kubeconfig"
        file.write_text(json.dumps(document))
        return file

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self.spawn(
            "etcd",
            "etcd",
            f"--data-dir={self.folder}/etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        if self._has_data:
            # The API server waits only 20 s for it.
            eventually(self._etcd_serves, "etcd", self._start_seconds)

    def _etcd_serves(self):
        assert self.processes["etcd"].poll() is None, f"etcd ended:\n{self.log('etcd')[-2000:]}"
        try:
            with self.opener.open(f"http://{self.etcd_address}/health", timeout=1):
                return True
        except OSError:
            return False

    def _is_ready(self):
        for name in ("etcd", "apiserver"):
            assert self.processes[name].poll() is None, f"{name} ended:\n{self.log(name)[-2000:]}"
        try:
            self.request("GET", "/readyz")
            # The system's namespaces are made by a controller that readiness does not wait for.
            return all(
                self.request("GET", f"/api/v1/namespaces/{name}")
                for name in ("default", "kube-system")
            )
        except (OSError, Refused):
            return False
