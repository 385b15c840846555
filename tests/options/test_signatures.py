import inspect
import pydoc
from collections.abc import Sequence
from dataclasses import fields
from typing import get_args, get_type_hints

import pytest

import breakeven
from breakeven.options.spec import Spec
from support.processes import cli

FUNCTIONS = [
    *(value for name in breakeven.__all__ if inspect.isfunction(value := getattr(breakeven, name))),
    *(getattr(breakeven.Model, name) for name in ("predict", "score", "threshold", "curve", "with_policy")),
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_a_public_function_names_and_types_all_that_it_takes(function):
    parameters = inspect.signature(function).parameters
    assert function.__doc__
    assert [name for name, own in parameters.items() if own.kind == own.VAR_KEYWORD] == []
    assert {name for name, own in parameters.items() if own.annotation is own.empty} <= {"self"}


def test_help_shows_each_option_with_its_type_default_and_meaning():
    text = pydoc.render_doc(breakeven.train, renderer=pydoc.plaintext)
    assert "folds: int = 5" in text
    assert "folds : int\n        Number of cross-validation folds;" in text
    parameters = inspect.signature(breakeven.train).parameters
    assert parameters["target"].default is inspect.Parameter.empty
    assert parameters["ignore"].annotation == str | Sequence[str]
    assert "calibrate" not in parameters
    assert "weight : str | None\n    Column of weights" in breakeven.threshold.__doc__
    assert "label_delay : str | None\n    How long" in breakeven.policy.__doc__
    assert "train" in dir(breakeven)


@pytest.mark.parametrize(
    ("function", "command", "share"), [(breakeven.train, "train", 0.25), (breakeven.import_model, "import", 0.5)]
)
def test_the_defaults_that_are_shown_are_those_that_are_used(function, command, share):
    (group,) = get_args(get_type_hints(function)["options"])
    parameters = inspect.signature(function).parameters
    shown = {name: parameters[name].default for name in get_type_hints(group)} | {"target": "y"}
    assert Spec.of(command, **shown) == Spec.of(command, target="y")
    assert shown["test_share"] == share
    assert f"[default: ({share})]" in " ".join(cli(command, "--help").out.split())


def test_every_field_of_a_spec_is_a_keyword_of_some_function():
    keywords = {*inspect.signature(breakeven.train).parameters, *inspect.signature(breakeven.import_model).parameters}
    assert {field.name for field in fields(Spec)} <= keywords
