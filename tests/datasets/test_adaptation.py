import polars as pl

from breakeven.datasets.adaptation import adapted_to_columns
from breakeven.options.spec import Spec


def test_audit_settings_are_kept_for_a_column_whose_name_holds_an_equals_sign():
    spec = Spec(
        target="bad",
        audit=("age>=25", "debt (1=low)", "region"),
        audit_reference=("age>=25=yes", "region=north"),
        audit_bands=("debt (1=low)=2,4",),
    )
    adapted = adapted_to_columns(spec, pl.DataFrame({"bad": [0, 1], "age>=25": ["yes", "no"], "debt (1=low)": [1, 5]}))
    assert adapted.audit_reference == ("age>=25=yes",)
    assert adapted.audit_bands == ("debt (1=low)=2,4",)
