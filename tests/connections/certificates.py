"""A certificate authority that lasts for one test run."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


class Identity:
    def __init__(self, directory, name, issuer=None):
        """With no issuer it is an authority. Otherwise it is good for a client, and for a server at 127.0.0.1."""
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name, issuer = x509.Name.from_rfc4514_string(f"CN={name}"), issuer or self
        now, day, public, signs = datetime.now(UTC), timedelta(days=1), self._key.public_key(), issuer is self
        certificate = (
            x509.CertificateBuilder(issuer._name, self._name, public, x509.random_serial_number(), now - day, now + day)
            .add_extension(x509.BasicConstraints(signs, None), critical=True)
            .add_extension(x509.KeyUsage(True, False, False, False, False, signs, signs, False, False), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer._key.public_key()), critical=False)
            .sign(issuer._key, hashes.SHA256())
        )
        self.cert = certificate.public_bytes(Encoding.PEM).decode()
        self.key = self._key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
        self.file = directory / f"{name}.pem"
        self.file.write_text(self.cert if signs else self.key + self.cert)


class Certificates:
    def __init__(self, directory):
        self.ca, self.other_ca = Identity(directory, "ca"), Identity(directory, "other-ca")
        self.server = Identity(directory, "server", self.ca)
        self.client = Identity(directory, "projector", self.ca)
        self.stranger = Identity(directory, "stranger", self.other_ca)
        self.trust = {"ca": {"value": self.ca.cert}}
        self.mutual = self.trust | {"cert": {"value": self.client.cert}, "key": {"value": self.client.key}}
