"""Mends two faults of Uvicorn's fast HTTP parser.

It collects a request's headers without end. And it drops the body of a request that offers HTTP/2, as
Java's client does by default, so that header is renamed before the parser sees it.
"""

import re

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 1 << 20
UPGRADE = re.compile(rb"\A([A-Z]+ \S+ HTTP/1\.1\r\n(?:[^\r\n]+\r\n)*?)(?i:upgrade):")
REFUSAL = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class BoundedProtocol(HttpToolsProtocol):
    _unparsed = 0  # bytes since the last that completed a head or belonged to a body

    def data_received(self, data: bytes | memoryview) -> None:
        data = bytes(data)
        self._unparsed += len(data)
        if self._unparsed > MAX_HEAD_BYTES:
            self.transport.write(REFUSAL)
            self.transport.close()
        else:
            super().data_received(UPGRADE.sub(rb"\1Offered:", data, 1) if b"h2c" in data else data)

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)
