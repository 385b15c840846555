import httpx
import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

from breakeven import InputError
from support.foreign import gap, imported, loan_frame
from support.processes import serving


def customers(seed):
    frame, bad = loan_frame(400, seed)
    emails = [f"person{number}@example.com" for number in np.random.default_rng(seed).integers(90, size=len(frame))]
    purpose = frame.purpose.astype(object).fillna("car").mask(frame.index == 7, "stray@example.com")
    return frame[["age", "balance"]].assign(email=emails, purpose=purpose), bad


X, Y = customers(0)
HELD, HELD_Y = customers(1)


def fitted(encoder, column):
    prepare = make_column_transformer((StandardScaler(), ["age", "balance"]), (encoder, [column]))
    return make_pipeline(prepare, LogisticRegression()).fit(X, Y)


@pytest.mark.parametrize("encoder", [TargetEncoder(), OneHotEncoder(handle_unknown="ignore")])
@pytest.mark.parametrize("options", [{}, {"group": "email"}, {"id": "email"}, {"ignore": "email"}])
def test_a_model_that_reads_an_identifier_is_refused(encoder, options, tmp_path):
    held = HELD.drop_duplicates("email") if "id" in options else HELD
    with pytest.raises(InputError, match=r'reads email.*keep="email"'):
        imported(fitted(encoder, "email"), held, HELD_Y, registry=tmp_path, **options)
    assert not any(tmp_path.iterdir())


def test_no_route_shows_a_level_that_few_cases_have(tmp_path):
    for column, options in (("email", {"keep": "EMAIL", "group": "email"}), ("purpose", {})):
        pipeline = fitted(TargetEncoder(), column)
        version = imported(pipeline, HELD, HELD_Y, registry=tmp_path, name=column, **options)
        assert gap(version, HELD, pipeline.predict_proba(HELD)[:, 1]) < 1e-9
    with serving(tmp_path) as server, httpx.Client(base_url=server.url) as client:
        for name in ("email", "purpose"):
            details = client.get(f"/models/{name}").json()
            client.post(f"/models/{name}/predict", json={"rows": [details["example"]]}).raise_for_status()
            for path in (f"/models/{name}", f"/v2/models/{name}", "/openapi.json", f"/models/{name}/report"):
                assert "@example.com" not in client.get(path).raise_for_status().text
    assert details["fields"][-1]["levels"] == ["Home", "car", "travel"]
