"""HTTP readiness probes."""

import urllib.request


def fetch_page(url: str) -> bytes:
    """From this machine, so never through a proxy."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5) as answer:
        return answer.read()
