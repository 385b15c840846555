"""HTTP by hand, for what no well-behaved client would send."""

import socket
from contextlib import suppress
from urllib.parse import urlsplit


def connect(url, sent=b"", seconds=60):
    address = urlsplit(url)
    connection = socket.create_connection((address.hostname, address.port), timeout=seconds)
    # The server may close it long before all is sent.
    with suppress(ConnectionError):
        connection.sendall(sent)
    return connection


def post(body, path="/predict", headers="", length=None):
    length = len(body) if length is None else length
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{headers}Content-Length: {length}\r\n\r\n".encode() + body


def until_closed(connection):
    """All that the server sends. A connection that stays open is a timeout."""
    parts = []
    with connection, suppress(ConnectionError):
        while part := connection.recv(2**16):
            parts.append(part)
    return b"".join(parts)
