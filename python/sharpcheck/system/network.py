"""The network, as far as a job of several processes needs it."""

import ipaddress

LOOPBACK_INTERFACE = "lo"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
