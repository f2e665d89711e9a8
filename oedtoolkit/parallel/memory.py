"""An early check that a request can fit in memory."""

import os

from oedtoolkit.core.errors import InputError


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Refuse a request for more bytes than this machine has."""
    available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > available:
        raise InputError(
            f"{what} would need about {needed / 2**30:,.0f} GiB of memory, and this machine has "
            f"{available / 2**30:,.0f} GiB: {remedy}"
        )
