"""Which addresses are on the public internet."""

import ipaddress

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# Azure serves each machine its own configuration here, at an address that looks public.
_AZURE_HOST = ipaddress.ip_address("168.63.129.16")


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        if address.is_site_local:
            return False
        if address in _NAT64:
            address = ipaddress.IPv4Address(address.packed[-4:])
        else:
            address = address.ipv4_mapped or address.sixtofour or address
    return address.is_global and not (
        address.is_multicast or address.is_reserved or address == _AZURE_HOST
    )
