"""Certificates from the real openssl, and a file of tokens."""

import secrets
import subprocess

from moorage.access.settings import SERVER_NAME, TLS, Access
from tests.support.programs import require_program


class Authority:
    """A CA in a folder of its own."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.ca, self._key = self._make("ca", "-addext", "keyUsage=critical,keyCertSign")

    def issue(self, name, usage="serverAuth,clientAuth"):
        """The paths of a new certificate for that name, and of its key."""
        return self._make(
            name,
            *("-CA", self.ca, "-CAkey", self._key),
            *("-addext", "basicConstraints=CA:FALSE"),
            *("-addext", f"subjectAltName=DNS:{name}"),
            *("-addext", f"extendedKeyUsage={usage}"),
        )

    def _make(self, name, *options):
        stem = self.folder / f"{name}-{secrets.token_hex(4)}"
        cert, key = f"{stem}.crt", f"{stem}.key"
        request = [
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-days",
            "2",
        ]
        names = "-subj", f"/CN={name}", "-out", cert, "-keyout", key
        command = [require_program("openssl"), *request, *names, *options]
        subprocess.run(command, check=True, capture_output=True)
        return cert, key


class Secured:
    """All that a cluster with mutual TLS and tokens needs, and its clients."""

    def __init__(self, folder):
        self.authority = authority = Authority(folder)
        self.read, self.write, self.service = (secrets.token_hex(16) for _ in range(3))
        auth_file = folder / "auth"
        auth_file.write_text(f"service {self.service}\nwrite {self.write}\nread {self.read}\n")
        self.access = Access(
            authority.ca, *authority.issue(SERVER_NAME), mutual_tls=True, auth_file=str(auth_file)
        )
        self.tls = TLS(authority.ca, *authority.issue("person", "clientAuth"), SERVER_NAME)
        """A client's."""

    @property
    def service_environment(self):
        return {
            "MOORAGE_TLS_CA": self.access.tls_ca,
            "MOORAGE_TLS_CERT": self.access.tls_cert,
            "MOORAGE_TLS_KEY": self.access.tls_key,
            "MOORAGE_MUTUAL_TLS": "true",
            "MOORAGE_AUTH_FILE": self.access.auth_file,
        }

    def client_environment(self, token):
        return {
            "MOORAGE_TLS_CA": self.tls.ca,
            "MOORAGE_TLS_CERT": self.tls.cert,
            "MOORAGE_TLS_KEY": self.tls.key,
            "MOORAGE_TLS_SERVER_NAME": SERVER_NAME,
            "MOORAGE_TOKEN": token,
        }
