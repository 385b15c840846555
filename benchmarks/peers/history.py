"""The production peer, with twelve windows and a block list in Valkey, read in one pipelined round trip."""

import gc
import math
import os
import struct
from datetime import datetime
from zlib import crc32

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import TypeAdapter
from typing_extensions import TypedDict
from valkey.asyncio import Valkey

from peers.production import decide
from peers.served import TYPES

HOUR, DAY = 3600, 86_400
DELAY, KEPT = 7 * DAY, 44 * DAY
OTHER_KEY = {"card": "device", "device": "card"}
WINDOWS = {key: [f"{key}_{name}" for name in ("hour", "day", "spent", "usual", "others", "bad")] for key in OTHER_KEY}
# A member of a key's sorted set: the time, the amount, hashes of the id and of the other key, and whether it was bad.
ENTRY = struct.Struct("<ddII?")

_sent = {name: kind for name, kind in TYPES.items() if not name.startswith(("card_", "device_"))}
Row = TypedDict("Row", _sent | {"id": str, "at": datetime, "card": str, "device": str})


class Body(TypedDict):
    rows: list[Row]


validate = TypeAdapter(Body).validate_json
store = Valkey(port=int(os.environ["PEER_VALKEY"]))


def entry(row, key, bad=False):
    return ENTRY.pack(row["at"].timestamp(), row["amount"], crc32(row["id"].encode()), crc32(row[key].encode()), bad)


def windows(members, now):
    hour = day = cases = matured = bad = 0
    spent, total, others = 0.0, 0.0, set()
    for moment, amount, _, other, was_bad in ENTRY.iter_unpack(b"".join(members)):
        age = now - moment
        if age < 30 * DAY:
            cases, total = cases + 1, total + amount
        if age < DELAY:
            hour, day, spent = hour + (age < HOUR), day + (age < DAY), spent + amount
            others.add(other)
        else:
            matured, bad = matured + 1, bad + was_bad
    return hour, day, spent, total / cases if cases else math.nan, len(others), bad / matured if matured else math.nan


async def predict(request):
    rows, commands = validate(await request.body())["rows"], store.pipeline(transaction=False)
    for row in rows:
        now = row["at"].timestamp()
        for key, other in OTHER_KEY.items():
            commands.zrangebyscore(row[key], f"({now - DELAY - 30 * DAY}", now)
            commands.zadd(row[key], {entry(row, other): now})
            commands.zremrangebyscore(row[key], "-inf", now - KEPT)
        commands.sismember("stolen", row["card"])
    answers = await commands.execute()
    for row, of_card, of_device in zip(rows, answers[0::7], answers[3::7], strict=True):
        now = row["at"].timestamp()
        row.update(zip(WINDOWS["card"], windows(of_card, now), strict=True))
        row.update(zip(WINDOWS["device"], windows(of_device, now), strict=True))
    return await decide(request, rows, [index for index, stolen in enumerate(answers[6::7]) if stolen])


async def backfill(request):
    """Load earlier rows, which have their outcomes, and the stolen cards."""
    sent, commands = await request.json(), store.pipeline(transaction=False)
    for row in sent["rows"]:
        row["at"] = datetime.fromisoformat(row["at"])
        for key, other in OTHER_KEY.items():
            commands.zadd(row[key], {entry(row, other, row["outcome"]): row["at"].timestamp()})
    commands.sadd("stolen", *sent["stolen"])
    return JSONResponse(len(await commands.execute()))


app = FastAPI(openapi_url=None)
app.add_route("/predict", predict, methods=["POST"])
app.add_route("/backfill", backfill, methods=["POST"])
gc.freeze()
