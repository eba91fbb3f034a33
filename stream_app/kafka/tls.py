"""Python's TLS, set up to accept and refuse what librdkafka does."""

import ssl
import tempfile
from pathlib import Path

from ..errors import StreamAppError
from ..settings.cluster import Security


def trusting(file: Path | None, pem: str | None) -> ssl.SSLContext:
    """With neither, it trusts the system's authorities."""
    try:
        context = ssl.create_default_context(cafile=file, cadata=pem)
    except (OSError, TypeError) as error:
        raise StreamAppError(f"Cannot read the CA {file or 'in ssl.ca.pem'} ({error}): give it as PEM.") from None
    # From Python 3.13 this is on, and refuses a CA that lacks a key usage, as one from `openssl req -x509` does.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def broker_context(security: Security) -> ssl.SSLContext:
    context = trusting(security.ssl_ca_location, security.ssl_ca_pem)
    context.check_hostname = security.ssl_endpoint_identification_algorithm == "https"
    certificate, key = security.ssl_certificate_location, security.ssl_key_location
    if not (certificate or security.ssl_certificate_pem):
        return context
    password = security.ssl_key_password.get_secret_value() if security.ssl_key_password else ""  # None would prompt.
    if not (security.ssl_certificate_pem or security.ssl_key_pem):
        context.load_cert_chain(str(certificate), key, password)
        return context
    # Python loads these only from a file. This one is its owner's alone, and is removed at once.
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(certificate.read_text() if certificate else security.ssl_certificate_pem or "")
        file.write(f"\n{security.ssl_key_pem.get_secret_value()}" if security.ssl_key_pem else "")
        file.flush()
        context.load_cert_chain(file.name, key, password)
    return context
