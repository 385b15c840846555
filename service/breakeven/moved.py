"""Lets the `estimator.joblib` files of earlier releases open, although the modules that they name have moved.

A pickle stores each class by its module's path. Importing an old path gives a stand-in for the module that now holds
those classes.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_NEW_PATHS = {
    "breakeven.decisions": "breakeven.policies",
    "breakeven.decisions.groups": "breakeven.policies.audited",
    **{
        f"breakeven.decisions.{name}": f"breakeven.policies.{name}"
        for name in ("costs", "feedback", "policy", "rating", "rules")
    },
}


class _MovedModules:
    """An import finder and loader for the old paths."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _NEW_PATHS else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python then makes an ordinary empty module."""

    def exec_module(self, module: ModuleType) -> None:
        """Fill the stand-in module with the classes of the module that replaced it."""
        current = vars(import_module(_NEW_PATHS[module.__name__]))
        vars(module).update({name: value for name, value in current.items() if isinstance(value, type)})


sys.meta_path.append(_MovedModules())
