"""Makes the guest trust the simulated internet's certificates."""

from guest_agent import win32

_SYSTEM_STORE, _OF_THE_USER, _OF_THE_MACHINE = 10, 0x10000, 0x20000
_X509, _REPLACE = 1, 3


def trust(certificate: bytes) -> None:
    """It takes an administrator. For anyone else, HTTPS goes on failing its check."""
    # Windows asks before it adds to the user's roots, and Wine purges the machine's.
    if store := win32.CertOpenStore(
        _SYSTEM_STORE, 0, 0, _OF_THE_USER if win32.IS_WINE else _OF_THE_MACHINE, "ROOT"
    ):
        win32.CertAddEncodedCertificateToStore(store, _X509, certificate, len(certificate), _REPLACE, None)
        win32.CertCloseStore(store, 0)
