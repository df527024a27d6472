"""The columns that `"explain": true` adds to a score job's result."""

import numpy as np

from neurode.algorithms import registry
from neurode.algorithms.base import Prediction
from neurode.analysis.reasons import MAX_REASONS
from neurode.errors import InvalidInput
from neurode.inference.result import InferenceResult
from neurode.store.versions import Version


def check_explainable(version: Version) -> None:
    schema = version.input_schema
    if schema.task != "classification" or schema.sequence or schema.inputs != schema.features:
        raise InvalidInput(
            "explanation_unavailable",
            "A score job's 'explain' needs a classifier of table rows, with no sequence, window or "
            f"image, and version {version.version} is not one. Send the job without 'explain'.",
        )
    registry.require_capability(version.algorithm, "explain")


def add_reason_columns(result: InferenceResult) -> None:
    """Add `reason_N` to each prediction, and `reason_code_N` if the policy has reason codes."""
    policy, explainer = result.servable.version.record.policy, result.servable.explainer
    prefixes = {"reason": "message"} | (
        {"reason_code": "code"} if policy and policy.reasons else {}
    )
    for index, prediction in enumerate(result.predictions):
        # Row by row, as the explainer limits the size of a batch.
        reasons: list[Prediction] = explainer.explain(result.rows.take(np.array([index])))[0][
            "reasons"
        ]
        for prefix, key in prefixes.items():
            for rank in range(MAX_REASONS):
                prediction[f"{prefix}_{rank + 1}"] = (
                    reasons[rank][key] if rank < len(reasons) else None
                )
