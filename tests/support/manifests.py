"""A real manifest's contents, for tests of the catalog that need no model."""

from dataclasses import fields
from pathlib import Path

from breakeven.registry.catalog import Registry
from breakeven.registry.manifest import Contents

RELEASED = Path(__file__).parent.parent / "released" / "format-1" / "models"
CONTENTS = Contents(**{f.name: getattr(Registry(RELEASED).manifest("classes"), f.name) for f in fields(Contents)})
