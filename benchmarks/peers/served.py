"""What every peer's server is given, and the decision that each must return."""

import json
import os
from pathlib import Path

FOLDER = Path(os.environ["PEER_FOLDER"])
# In the model's order: a category's levels, or None for a number.
FIELDS = json.loads((FOLDER / "fields.json").read_text())
TYPES = {name: (str if levels else float) | None for name, levels in FIELDS.items()}


def predictions(probabilities):
    """What breakeven answers when a false positive costs 0.25 and a false negative 1."""
    return [
        {"probability": p, "threshold": 0.2, "label": int(p >= 0.2), "expected_cost": 0.25 * (1 - p) if p >= 0.2 else p}
        for p in probabilities.tolist()
    ]
