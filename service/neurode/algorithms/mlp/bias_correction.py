"""Prior correction for networks whose outputs no blend calibrates."""

from neurode.algorithms.mlp.model import MlpModel
from neurode.algorithms.prior_correction import fit_logit_offsets
from neurode.data.batch import Batch


def correct_biases(model: MlpModel, rows: Batch) -> MlpModel:
    """Return a corrected copy, or `model` itself unless it is a classifier of weighted `rows`."""
    if rows.weights is None or model.output_transform.kind != "softmax":
        return model
    offsets = fit_logit_offsets(model, rows, model.output_transform.class_weights)
    model = model.copy()
    for member in model.ensemble.members:
        member.get_layers()[-1].biases[:] += offsets / model.ensemble.member_weights.sum(axis=0)
    return model
