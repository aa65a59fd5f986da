"""Uvicorn's fast HTTP parser would collect a request's headers without end."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 1 << 20
REFUSAL = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class BoundedProtocol(HttpToolsProtocol):
    _unparsed = 0  # bytes since the last that completed a head or belonged to a body

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        if self._unparsed > MAX_HEAD_BYTES:
            self.transport.write(REFUSAL)
            self.transport.close()
        else:
            super().data_received(data)

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)
