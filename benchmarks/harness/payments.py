"""Simulated card payments, with kinds of fraud that the Fraud Detection Handbook lacks."""

import numpy as np
import polars as pl

MINUTE, HOUR, DAY = 60, 3600, 86_400
ROLES = {"target": "outcome", "positive": 1, "id": "id", "time": "at"}
OPTIONS = ROLES | {"cost_fp": 5, "cost_fn": "amount", "label_delay": "7d", "assume": 0}
KEYS = ["card", "device"]
TWELVE_WINDOWS = {
    f"{key}_{name}": formula.format(key=key, other=other)
    for key, other in (("card", "device"), ("device", "card"))
    for name, formula in {
        "hour": 'count(by={key}, over="1h")',
        "day": 'count(by={key}, over="1d")',
        "spent": 'sum(amount, by={key}, over="7d")',
        "usual": 'mean(amount, by={key}, over="30d")',
        "others": 'distinct({other}, by={key}, over="7d")',
        "bad": 'mean(outcome == 1, by={key}, over="30d")',
    }.items()
}


def payments(rows, days, seed=0):
    """About `rows` payments in the `days` up to now, in order of time. A card makes about one a day."""
    random, cards = np.random.default_rng(seed), rows // days
    usual = random.lognormal(3.6, 0.7, cards)

    def episodes(count, most, seconds):
        """Return the episode and the time of each payment, where an episode has up to `most` within `seconds`."""
        episode = np.repeat(np.arange(count), random.integers(1, most + 1, count))
        starts = random.uniform(-seconds, days * DAY, count)
        return episode, starts[episode] + random.uniform(0, seconds, len(episode))

    def any_cards(count):
        return random.integers(0, cards, count)

    def made(card, device, seconds, times_usual, fraud):
        amount = (usual[card] * times_usual * random.lognormal(0, 0.6, len(card))).round(2)
        return pl.DataFrame({"seconds": seconds, "card": card, "device": device, "amount": amount, "outcome": fraud})

    # Genuine payments come in short sessions. Most are from the card's own device, and some from a shared or a new one.
    episode, seconds = episodes(rows * 2 // 3, 2, HOUR)
    card, chance = any_cards(rows)[episode], random.random(rows)[episode]
    device = np.select([chance < 0.05, chance < 0.08], [cards + card % 50, 2 * cards + episode], card)
    parts = [made(card, device, seconds, 1, 0)]
    # Card testing: one new device tries many cards within minutes.
    episode, seconds = episodes(rows // 4000, 30, 20 * MINUTE)
    parts.append(made(any_cards(len(episode)), 10**7 + episode, seconds, 0.5, 1))
    # Account takeover: a new device spends more than is usual for one card, within hours.
    episode, seconds = episodes(rows // 800, 6, 6 * HOUR)
    parts.append(made(any_cards(rows)[episode], 2 * 10**7 + episode, seconds, 3, 1))
    # First-party fraud: for two months, a holder disputes ordinary payments from their own device.
    episode, seconds = episodes(rows // 3000, 30, 60 * DAY)
    card = any_cards(rows)[episode]
    parts.append(made(card, card, seconds, 1, 1))

    start = np.datetime64("now", "ms") - np.timedelta64(days, "D")
    table = pl.concat(parts).filter(pl.col("seconds").is_between(0, days * DAY)).sort("seconds")
    return table.select(
        id=pl.format("p{}", pl.int_range(pl.len())),
        at=pl.Series(start + table["seconds"].to_numpy().astype("timedelta64[s]")),
        card=pl.format("card-{}", "card"),
        device=pl.format("device-{}", "device"),
        amount="amount",
        outcome="outcome",
    )
