import asyncio

import uvicorn

from breakeven.api.connection import Connection
from support.processes import free_port


async def echo(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message["body"], message["more_body"]
    await asyncio.sleep(0.4 * (body == b"slow"))
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 422 if body == b"bad" else 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def request(body, headers=b""):
    return b"POST /predict HTTP/1.1\r\nHost: x\r\n%bContent-Length: %d\r\n\r\n%b" % (headers, len(body), body)


def converse(protocol, *writes):
    """Everything that the server sends until it closes the connection."""

    async def run():
        port = free_port()
        options = {"lifespan": "off", "date_header": False, "log_config": None, "timeout_keep_alive": 0.3}
        server = uvicorn.Server(uvicorn.Config(echo, port=port, http=protocol, ws="none", **options))
        serving = asyncio.create_task(server.serve())
        while not server.started:
            await asyncio.sleep(0.01)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for data in writes:
            writer.write(data)
            await asyncio.sleep(0.01)
        try:
            return await asyncio.wait_for(reader.read(), 30)
        finally:
            writer.close()
            server.should_exit = True
            await serving

    return asyncio.run(run())


def test_the_bytes_sent_are_uvicorns_and_only_an_idle_connection_is_closed():
    writes = request(b"a"), request(b"bad") + request(b"b") + request(b"slow"), request(b"x" * 200_000), request(b"end")
    sent = converse(Connection, *writes)
    assert sent == converse("httptools", *writes)
    assert (sent.count(b"HTTP/1.1 "), sent[-3:]) == (6, b"end")


def test_a_caller_may_ask_to_close():
    last = request(b"a", b"Connection: close\r\n")
    assert b"connection: close" in (sent := converse(Connection, last))
    assert sent == converse("httptools", last)
