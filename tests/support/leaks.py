"""Columns that a loan tape gains after origination, each of which gives the outcome away."""

import numpy as np


def generate_leaks(amounts, is_bad, seed=0):
    """Return the columns of each kind of leak. Only `recoveries` and `sale_price` show it alone."""
    rng, row_count = np.random.default_rng(seed), len(amounts)

    def draw(bad, good):
        return np.where(is_bad, rng.uniform(*bad, row_count), rng.uniform(*good, row_count))

    def draw_for_some_defaults(fraction, otherwise):
        is_filled = is_bad & (rng.random(row_count) < fraction)
        return np.where(is_filled, amounts * rng.uniform(0.02, 0.3, row_count), otherwise)

    principal, months = amounts * draw((0, 0.9), (0, 0.9)), rng.choice([36, 60], row_count)
    instalments = amounts / months * rng.uniform(1.1, 1.3, row_count)
    start = rng.uniform(0, 3000, row_count)
    return {
        "total paid": {
            "total_paid": amounts * draw((0.1, 1.05), (1, 1.3)),
            "last_payment": amounts * draw((0.02, 0.04), (0.02, 0.6)),
        },
        "written-off balance": {
            "principal_received": principal,
            "outstanding": (amounts - principal) * draw((0, 0.6), (1, 1)),
        },
        "payments short of the term": {
            "term": months,
            "instalment": instalments,
            "total_pymnt": instalments * months * draw((0.3, 0.95), (0.98, 1)),
        },
        "payments stopped early": {
            "start_day": start,
            "last_payment_day": start + draw((60, 900), (1000, 1100)),
        },
        "loans still running": {"total_paid": amounts * draw((0, 0.6), (0.45, 1.3))},
        "recoveries": {"recoveries": draw_for_some_defaults(0.4, 0)},
        "filled for defaults": {"sale_price": draw_for_some_defaults(0.15, np.nan)},
    }
