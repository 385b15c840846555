"""Limits on the work that one worker holds at once. Past them it refuses, since a longer queue helps nobody."""

import asyncio

from starlette.types import Message, Receive

from breakeven.api.responses import BusyError, StalledError

STALLED_SECONDS = 60


class Capacity:
    """`with` takes one unit. Only the event loop may use it."""

    def __init__(self, limit: int, unit: str) -> None:
        self._free = limit
        self._refusal = f"this worker is at its limit of {limit:,} {unit}; try again shortly"

    def take(self, amount: int) -> None:
        if amount > self._free:
            raise BusyError(self._refusal)
        self._free -= amount

    def give_back(self, amount: int) -> None:
        self._free += amount

    def __enter__(self) -> None:
        self.take(1)

    def __exit__(self, *_: object) -> None:
        self.give_back(1)


class Upload:
    """A `receive` that takes room for the bytes as they come, so a length that is only declared holds none."""

    def __init__(self, receive: Receive, room: Capacity) -> None:
        self._receive, self._room = receive, room
        self._taken = 0

    async def __call__(self) -> Message:
        try:
            async with asyncio.timeout(STALLED_SECONDS):
                message = await self._receive()
        except TimeoutError:
            raise StalledError(f"no more of the body came for {STALLED_SECONDS} seconds") from None
        self._room.take(size := len(message.get("body", b"")))
        self._taken += size
        return message

    def __enter__(self) -> "Upload":
        return self

    def __exit__(self, *_: object) -> None:
        self._room.give_back(self._taken)
