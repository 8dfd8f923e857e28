"""How a connection to a database is encrypted."""

import ssl
from functools import lru_cache
from typing import NamedTuple

from mapducer.base.errors import UsageError


class Tls(NamedTuple):
    mode: str  # true, verify-ca, skip-verify, preferred or false
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""


@lru_cache(maxsize=4)
def context(tls: Tls) -> ssl.SSLContext:
    """Cached, since loading the system's authorities takes longer than connecting."""
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    made.check_hostname = tls.mode == "true"
    try:
        if tls.mode not in ("true", "verify-ca"):
            made.verify_mode = ssl.CERT_NONE
        elif tls.ca_file:
            made.load_verify_locations(tls.ca_file)
        else:
            made.load_default_certs()
        if tls.cert_file:
            made.load_cert_chain(tls.cert_file, tls.key_file or None, password="")  # never a prompt
    except OSError as error:
        raise UsageError(
            f"cannot load {' or '.join(filter(None, tls[1:]))}: {error}. "
            "Give PEM files, with no passphrase, that every node can read"
        ) from None
    return made


def advice(reason: object) -> str:
    """What to add to a failure's message."""
    if "mismatch" in str(reason):
        return '; set host to a name in the certificate, or tls to "verify-ca"'
    return "; set ca_file to the certificate of the server's authority" if "VERIFY_FAILED" in str(reason) else ""
