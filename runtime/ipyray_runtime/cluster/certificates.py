"""A gateway's certificate: making one, and deciding whether to trust the one that is shown."""

import datetime
import re
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ipyray_runtime.cluster.addresses import Endpoint
from ipyray_runtime.errors import IpyrayError
from ipyray_runtime.protocol import TLS_NAME
from ipyray_runtime.registry import write_private

_LIFETIME = datetime.timedelta(days=3650)
_PASTE = "Paste the whole line that `ipyray serve` printed."


def kept_in(folder: Path) -> tuple[Path, Path]:
    """The files of a self-signed certificate and its key. Made once, so the fingerprint stays."""
    certificate_file, key_file = folder / "certificate.pem", folder / "key.pem"
    if certificate_file.exists() and key_file.exists():
        return certificate_file, key_file
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, TLS_NAME)])
    now = datetime.datetime.now(datetime.UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=2))  # clocks differ
        .not_valid_after(now + _LIFETIME)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(TLS_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    write_private(
        key_file,
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )
    write_private(certificate_file, certificate.public_bytes(pem))
    return certificate_file, key_file


def read_pair(certificate_file: Path, key_file: Path) -> str:
    """The certificate, once it is known that a server can use it with this key."""
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate_file, key_file, password="")
        certificate = certificate_file.read_text()
    except OSError as error:
        raise IpyrayError(
            f"{certificate_file} and {key_file} are not a PEM certificate and its unencrypted "
            f"key: {error.strerror}"
        ) from None
    _check_dates(certificate, str(certificate_file))
    return certificate


def fingerprint_of(certificate: str) -> str:
    return f"sha256:{_load(certificate).fingerprint(hashes.SHA256()).hex()}"


def read_fingerprint(text: object) -> str:
    """Also as `openssl x509 -fingerprint -sha256` writes it."""
    digits = re.sub(r"^sha-?256( fingerprint)?[:=]|[:\s]", "", str(text).strip().lower())
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError("a fingerprint is `sha256:` and 64 hexadecimal digits; was it cut short?")
    return f"sha256:{digits}"


def name_in(certificate: str) -> str:
    """A name for which it is valid. gRPC insists on one, although the certificate is pinned."""
    loaded = _load(certificate)
    names = [
        str(name.value)
        for extension in loaded.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, x509.DNSName | x509.IPAddress)
    ] or [str(name.value) for name in loaded.subject.get_attributes_for_oid(x509.OID_COMMON_NAME)]
    return names[0].replace("*", "gateway") if names else TLS_NAME


def fetch(endpoint: Endpoint, fingerprint: str) -> str:
    """The certificate there, if it has this fingerprint or, with none, if this machine trusts it.

    Nothing is sent but the handshake, so an impostor learns no token.
    """
    context = ssl.create_default_context()
    context.set_alpn_protocols(["h2"])
    if fingerprint:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        with (
            endpoint.connect("`ipyray serve`") as plain,
            context.wrap_socket(plain, server_hostname=endpoint.host) as secure,
        ):
            certificate = ssl.DER_cert_to_PEM_cert(secure.getpeercert(binary_form=True) or b"")
    except ssl.SSLCertVerificationError as error:
        raise IpyrayError(
            f"the certificate at {endpoint} is not trusted ({error.verify_message}), and no "
            f"--fingerprint was given. {_PASTE}"
        ) from None
    except OSError:
        raise IpyrayError(
            f"what listens at {endpoint} does not speak TLS: it is no ipyray gateway, or one "
            f"that runs with --no-tls. {_PASTE}"
        ) from None
    if fingerprint and fingerprint != (shown := fingerprint_of(certificate)):
        raise IpyrayError(
            f"the certificate at {endpoint} is the wrong one, so no token was sent: its "
            f"fingerprint is {shown}, not {fingerprint}. Either the gateway has a new "
            f"certificate, or another machine answers in its place. {_PASTE}"
        )
    _check_dates(certificate, f"the certificate at {endpoint}")
    return certificate


def _check_dates(certificate: str, subject: str) -> None:
    loaded = _load(certificate)
    start, end = loaded.not_valid_before_utc, loaded.not_valid_after_utc
    if not start <= datetime.datetime.now(datetime.UTC) <= end:
        raise IpyrayError(f"{subject} is valid only from {start:%Y-%m-%d} to {end:%Y-%m-%d}")


def _load(certificate: str) -> x509.Certificate:
    return x509.load_pem_x509_certificate(certificate.encode())
