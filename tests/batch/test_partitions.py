import dask.dataframe as dd
import pytest

import breakeven
from breakeven.batch import partition_scorer
from support.samples import grades, loans


@pytest.mark.parametrize("name", ["loans", "amounts", "review", "grades"])
def test_partitions_get_what_the_model_gives(shared_registry, name):
    model = breakeven.load(name, registry=shared_registry)
    frame = (grades() if name == "grades" else loans(seed=3)).to_pandas().assign(label="mine")
    frame.index = frame.index // 2 + 10
    expected = model.score(frame, reasons=1).rename({"label": "label_2"}, strict=False)
    partitioned = dd.from_pandas(frame, npartitions=4)
    score = partition_scorer(model, reasons=1)
    scored = partitioned.map_partitions(score, meta=score(partitioned.head(0))).compute()
    assert list(scored.columns) == [*frame.columns, *expected.columns]
    assert scored.index.equals(frame.index)
    assert set(scored.label) == {"mine"}
    assert scored["error"].isna().all()
    for column in expected.drop("reason_1_value", "error"):
        assert scored[column.name].tolist() == column.to_list()
