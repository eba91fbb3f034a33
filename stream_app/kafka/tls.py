"""Python's TLS, set up to accept and refuse the same certificates as librdkafka."""

import ssl
import tempfile
from pathlib import Path

from ..errors import StreamAppError
from ..settings.cluster import Security


def trusting(file: Path | None, pem: str | None) -> ssl.SSLContext:
    """A context that trusts the given CA file or PEM text, or the system's authorities if neither is given."""
    try:
        context = ssl.create_default_context(cafile=file, cadata=pem)
    except (OSError, TypeError) as error:
        raise StreamAppError(f"Cannot read the CA {file or 'in ssl.ca.pem'} ({error}): give it as PEM.") from None
    # Python 3.13 turns this flag on. It refuses a CA with no key usage, which is what `openssl req -x509` makes.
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
    # Python loads a certificate and key only from files. Only its owner can read this file, and it is removed at once.
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(certificate.read_text() if certificate else security.ssl_certificate_pem or "")
        file.write(f"\n{security.ssl_key_pem.get_secret_value()}" if security.ssl_key_pem else "")
        file.flush()
        context.load_cert_chain(file.name, key, password)
    return context
