"""Finds the visitor's address behind proxies."""

import functools
import logging
import re
from collections.abc import Callable, Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from pgconsole.errors import InvalidInput

log = logging.getLogger("pgconsole.limits")

UNIX = "unix"
"""Stands for a peer that has no address."""
_WITH_PORT = re.compile(r"\[(?P<six>.*)\](?::\d+)?|(?P<four>[\d.]+):\d+")


class Proxies:
    def __init__(self, trusted: Iterable[str], header: str) -> None:
        names = [name.strip() for name in (trusted.split(",") if isinstance(trusted, str) else trusted)]
        try:
            self._networks = [ip_network(name, strict=False) for name in names if name not in (UNIX, "")]
        except ValueError as error:
            raise InvalidInput(f"trusted_proxies takes addresses, networks and {UNIX!r}: {error}") from None
        self._trusts_unix = UNIX in names
        self._header = header.lower()
        self._may_warn = not any(names)

    def visitor(self, peer: str, header: Callable[[str], str]) -> str:
        """Each proxy appends the address that it saw, so only the right end of the header is beyond forgery."""
        if not self._trusts(peer):
            if self._may_warn and header(self._header):
                self._warn_if_proxy(peer)
            return peer or UNIX
        for entry in reversed(header(self._header).split(",")):
            if not (address := _parse(entry.strip()[:100])):
                break
            peer = str(address)
            if not self._trusts(peer):
                break
        return peer or UNIX

    def _trusts(self, peer: str) -> bool:
        if not peer:
            return self._trusts_unix
        address = _parse(peer) if self._networks else None
        return address is not None and any(address in network for network in self._networks)

    def _warn_if_proxy(self, peer: str) -> None:
        if (address := _parse(peer)) is None or address.is_private:
            self._may_warn = False
            log.warning(
                "%s sends %s but is not in trusted_proxies; if it is your proxy, all its visitors share one quota",
                peer or UNIX,
                self._header,
            )


@functools.lru_cache(maxsize=4096)
def _parse(text: str) -> IPv4Address | IPv6Address | None:
    if found := _WITH_PORT.fullmatch(text):
        text = found["six"] or found["four"] or ""
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address
