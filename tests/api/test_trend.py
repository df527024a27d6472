"""A detected date and trend, through the life of a model."""

import numpy as np
import polars as pl

DAY = np.arange(1460)
SALES = pl.DataFrame(
    {
        "date": np.datetime64("2021-01-01") + DAY,
        "sales": 1000 + 0.8 * DAY + np.random.default_rng(0).normal(0, 10, len(DAY)),
    }
)


def test_intervals_hold_the_next_year_and_detection_is_not_stored(api, name):
    api.train(name, SALES[:1095], target="sales", params={"hidden": [4], "epochs": 20})
    version = api.expect_success(api.get(f"/v1/models/{name}/versions/latest"))
    assert (version["spec"]["split"], version["spec"]["trend"]) == (None, None)
    body = {"rows": [{"date": str(date)} for date in SALES["date"][1095:]]}
    response = api.expect_success(api.post(f"/v1/models/{name}/predict?interval=0.9", json=body))
    low, high = np.array([p["intervals"]["sales"] for p in response["predictions"]]).T
    actual = SALES["sales"][1095:].to_numpy()
    assert np.mean((low <= actual) & (actual <= high)) > 0.8
    assert np.median(high - low) < 60
    drift = api.expect_success(api.get(f"/v1/models/{name}/monitor"))["drift"]
    assert (drift["rows"], drift["status"], drift["drifted"]) == (365, "not_tested", [])
