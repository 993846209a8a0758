"""Which IP addresses a clip's URL may lead to."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Network = IPv4Network | IPv6Network

_NAT64 = IPv6Network("64:ff9b::/96")
# `is_global` is true of these in some versions of Python, or in all.
_NOT_PUBLIC = (
    ip_network("192.0.0.0/24"),  # protocol assignments, where some clouds keep their metadata
    ip_network("168.63.129.16/32"),  # Azure's services for its virtual machines
    ip_network("fec0::/10"),  # site-local
)


def may_reach(host: str, allowed: Sequence[Network]) -> bool:
    """Whether `host` is an IP address that is public, or in one of the `allowed` networks."""
    try:
        address = _unwrapped(ip_address(host))
    except ValueError:  # a spelling such as 127.1, which a socket would take
        return False
    if any(address in network for network in allowed):
        return True
    if address.is_multicast or address.is_reserved:
        return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


def _unwrapped(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one stands for, if any."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
