import numpy as np
import pytest
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score, roc_curve

from neurode.data.schema import Schema
from neurode.training.discrimination import Ranking
from neurode.training.metrics import compute_metrics

SCHEMA = Schema(features=[], task="classification", classes=["good", "bad"], positive="bad")


def generate_risks(row_count, seed=0, decimals=12):
    """About 5% of the rows are bad. Few `decimals` give ties."""
    rng = np.random.default_rng(seed)
    risks = 1 / (1 + np.exp(3.5 - 1.2 * rng.normal(size=row_count)))
    return risks.round(decimals), rng.random(row_count) < risks


def score_risks(risks, is_bad, weights=None):
    outputs = np.column_stack([1 - risks, risks])
    return compute_metrics(SCHEMA, 1.0 * is_bad[:, None], outputs, weights=weights)


def get_column(bands, key):
    return [band[key] for band in bands]


@pytest.mark.parametrize("decimals", [12, 1])
def test_ks_and_gini_match_scipy(decimals):
    risks, is_bad = generate_risks(400, decimals=decimals)
    metrics = score_risks(risks, is_bad)
    assert metrics["ks"] == pytest.approx(stats.ks_2samp(risks[is_bad], risks[~is_bad]).statistic)
    assert metrics["gini"] == pytest.approx(stats.somersd(is_bad, risks).statistic)


@pytest.mark.parametrize("decimals", [12, 1])
def test_weighted_ks_and_gini_match_scikit_learn(decimals):
    risks, is_bad = generate_risks(2000, decimals=decimals)
    weights = np.random.default_rng(1).lognormal(size=2000)
    metrics = score_risks(risks, is_bad, weights)
    false_positive_rates, true_positive_rates, _ = roc_curve(is_bad, risks, sample_weight=weights)
    assert metrics["ks"] == pytest.approx(np.abs(true_positive_rates - false_positive_rates).max())
    auc = roc_auc_score(is_bad, risks, sample_weight=weights)
    assert metrics["gini"] == pytest.approx(2 * auc - 1)


def test_bands_have_equal_counts_and_match_scikit_learn():
    risks, is_bad = generate_risks(2000)
    metrics = score_risks(risks, is_bad)
    observed, predicted = calibration_curve(is_bad, risks, n_bins=10, strategy="quantile")
    deciles = metrics["deciles"]
    for bands in (metrics["reliability"], deciles[::-1]):
        assert get_column(bands, "rows") == [200] * 10
        assert get_column(bands, "observed") == pytest.approx(observed)
        assert get_column(bands, "predicted") == pytest.approx(predicted)
    assert get_column(deciles, "lift") == pytest.approx(observed[::-1] / is_bad.mean())
    assert get_column(deciles, "captured") == pytest.approx(observed[::-1].cumsum() / sum(observed))
    assert (deciles[0]["decile"], deciles[0]["to"]) == (1, risks.max())
    assert metrics["calibration_error"] == pytest.approx(np.abs(observed - predicted).mean())


def test_weighted_bands_match_repeated_rows():
    risks, is_bad = generate_risks(4000)
    counts = np.where(is_bad, 1, 10)
    weighted = score_risks(risks, is_bad, counts / 7)["deciles"]
    repeated = score_risks(risks.repeat(counts), is_bad.repeat(counts))["deciles"]
    for key in ("share", "predicted", "observed"):
        assert get_column(weighted, key) == pytest.approx(get_column(repeated, key), rel=0.02)
    assert sum(get_column(weighted, "rows")) == 4000


def test_bands_do_not_depend_on_order_of_tied_rows():
    is_bad = np.arange(1000) < 100
    deciles = score_risks(np.full(1000, 0.1), is_bad, np.where(is_bad, 1.0, 10))["deciles"]
    assert get_column(deciles, "lift") == pytest.approx([1] * 10)
    assert get_column(deciles, "share") == pytest.approx([0.1] * 10)


def test_paired_standard_error_matches_delong_from_pairs():
    risks, is_bad = generate_risks(600, decimals=2)
    other = (risks + np.random.default_rng(1).normal(0, 0.05, 600)).round(2)
    first, second = (np.sign(each[is_bad, None] - each[~is_bad]) / 2 for each in (risks, other))
    means = [(first - second).mean(axis) for axis in (0, 1)]
    comparison = Ranking(risks, is_bad).compare_auc(Ranking(other, is_bad))
    assert comparison.difference == pytest.approx((first - second).mean())
    assert comparison.standard_error == pytest.approx(np.hypot(*map(stats.sem, means)))
    assert comparison.interval == pytest.approx(stats.norm.interval(0.95, *comparison))


@pytest.mark.parametrize("spread", [0, 0.7])
def test_auc_interval_matches_scipy_bootstrap(spread):
    risks, is_bad = generate_risks(3000, decimals=2)
    weights = np.random.default_rng(1).lognormal(0, spread, 3000)

    def compute_auc(rows):
        return Ranking(risks[rows], is_bad[rows], weights[rows]).compute_auc()

    options = {"n_resamples": 1000, "method": "percentile", "rng": 0}
    expected = stats.bootstrap([np.arange(3000)], compute_auc, **options).confidence_interval
    assert score_risks(risks, is_bad, weights)["auc_interval"] == pytest.approx(expected, abs=0.008)


def test_perfect_ranking_of_few_rows_has_wide_interval():
    metrics = score_risks(np.linspace(0, 1, 10), np.arange(10) >= 7)
    assert metrics["auc_interval"] == pytest.approx([0.025 ** (1 / 3), 1])


def test_figures_are_none_without_both_classes():
    metrics = score_risks(np.array([0.1, 0.2]), np.array([False, False]))
    assert [metrics[key] for key in ("ks", "gini", "auc_interval")] == [None] * 3
    assert get_column(metrics["deciles"], "lift") == [None, None]
