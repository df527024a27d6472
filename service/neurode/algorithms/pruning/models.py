"""Which models can be pruned, and the model that a pruned network becomes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from neurode.algorithms.base import Model
from neurode.algorithms.mlp.bias_correction import correct_biases
from neurode.algorithms.mlp.model import MlpModel
from neurode.algorithms.pruning.params import PruneParams
from neurode.algorithms.pruning.sparse import SparseNetwork
from neurode.algorithms.wrappers import unwrap_model
from neurode.data.batch import Batch
from neurode.data.schema import Schema
from neurode.errors import InvalidInput

_DISTILLED_OUTPUTS = {("softmax", "softmax"), ("values", "identity")}
"""Pairs of `OutputTransform.kind` and output activation."""


def is_ensemble(model: MlpModel) -> bool:
    return len(model.ensemble.members) > 1 or bool((model.ensemble.member_weights != 1).any())


def check_prunable(model: Model | None, params: PruneParams | None = None) -> MlpModel:
    model = model and unwrap_model(model)
    if not isinstance(model, MlpModel):
        reason = f"Pruning requires the algorithm 'mlp', got '{model and model.algorithm}'."
        raise InvalidInput("not_prunable", reason)
    first, kind = model.ensemble.members[0], model.output_transform.kind
    if "threshold" in (first.activation, first.output_activation):
        reason = "Pruning retrains the network, which its 'threshold' units do not allow."
    elif is_ensemble(model) and (kind, first.output_activation) not in _DISTILLED_OUTPUTS:
        reason = "Distillation requires an ensemble with softmax or identity outputs."
    elif not is_ensemble(model) and params and params.max_weights is not None:
        raise InvalidInput(
            "invalid_params",
            "'params.max_weights' sizes the network that an ensemble is distilled into, and this "
            "version is one network. Omit it, and raise 'params.tolerance' to prune more.",
        )
    else:
        return model
    raise InvalidInput("not_prunable", f"{reason} Train with no 'params', and prune that version.")


def select_pruned_inputs(rows: Batch, schema: Schema, pruned_schema: Schema) -> Batch:
    """Return `rows`, which are bound to `schema`, with only the inputs of `pruned_schema`."""
    blocks, sources = [], np.array(schema.sources)
    for feature in pruned_schema.features:
        index = schema.feature_names.index(feature.name)
        block = rows.features[:, sources == index]
        # A raw column keeps its level only while a derived feature reads it.
        is_differenced = feature.drifts and not schema.features[index].drifts
        blocks.append(block[:, :1] - block[:, 1:] if is_differenced else block)
    return replace(rows, features=np.ascontiguousarray(np.hstack(blocks)))


def build_pruned_model(
    parent: MlpModel, sparse: SparseNetwork, train: Batch
) -> tuple[MlpModel, dict[str, Any]]:
    """Return the model without the features that `sparse` does not read, and a report of sizes."""
    schema, encoder = parent.schema, parent.encoder.select_columns(sparse.input_indices)
    used = {*map(schema.get_source_name, encoder.sources), *schema.targets}
    used.update([schema.trend.column] if schema.trend else [])
    schema = schema.replace_features([each for each in schema.features if each.name in used])
    kept = [i for i in range(len(parent.schema.inputs)) if parent.schema.get_source_name(i) in used]
    sources = np.searchsorted(kept, encoder.sources)
    model = parent.with_network(sparse.network, replace(encoder, sources=sources), sparse.bounds)
    model = correct_biases(
        replace(model, schema=schema), select_pruned_inputs(train, parent.schema, schema)
    )
    report = {
        "before": describe_size(parent),
        "after": describe_size(model),
        "dropped_features": [name for name in parent.schema.feature_names if name not in used],
    }
    return model, {"pruning": report}


def count_stored_weights(sizes: Sequence[int]) -> int:
    """The weights and biases of a network with these layer sizes, pruned links included."""
    return sum((inputs + 1) * units for inputs, units in pairwise(sizes))


def describe_size(model: MlpModel) -> dict[str, int]:
    members = model.ensemble.members
    splits = np.cumsum([member.weights.size for member in members[:-1]], dtype=np.int64)
    pairs = zip(members, np.split(model.bounds, splits, axis=1), strict=True)
    return {
        "networks": len(members),
        "weights": sum(count_stored_weights(member.sizes) for member in members),
        "links": sum(SparseNetwork.from_dense(*pair).link_count for pair in pairs),
        "hidden_units": sum(sum(member.sizes[1:-1]) for member in members),
        "inputs": model.encoder.width,
        "features": len(model.schema.features),
    }
