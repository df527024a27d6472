"""The stored format of a version, and its in-memory form."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from neurode.algorithms.base import Model
from neurode.algorithms.registry import load_model, save_model
from neurode.analysis.explain import Explainer
from neurode.analysis.referral import ReferralCheck
from neurode.analysis.summary import Summary
from neurode.data.prepare.decoder import create_decoder
from neurode.data.row_decoder import RowDecoder
from neurode.errors import Conflict
from neurode.state import State, count_array_bytes, pack_state, unpack_state
from neurode.store import blobs
from neurode.store.database import Connection
from neurode.store.versions import Version

FORMAT = 2
"""The format of versions and online checkpoints. `unpack_stored` converts older formats."""


def pack_stored(state: State) -> bytes:
    return pack_state({"format": FORMAT, **state})


def unpack_stored(packed: bytes) -> State:
    state = unpack_state(packed)
    if state["format"] > FORMAT:
        raise Conflict(
            "newer_format",
            f"This model has format {state['format']}, and this release reads formats up to "
            f"{FORMAT}. Upgrade Neurode.",
        )
    if state["format"] == 1 and "summary" in state:
        state["summary"]["stream"] = None
        state["summary"] |= {"groups": [], "sweeps": None}
        if calibration := state["summary"]["errors"]:
            calibration |= {"distributions": [], "extrapolation": None}
        if background := state["summary"]["background"]:
            background["surrogate"] = None
    elif state["format"] == 1:
        scores = state["scores"]
        state["learning"], scores["counts"] = None, np.full_like(scores["sums"], scores["rows"])
    return state


def pack_version(model: Model, summary: Summary) -> bytes:
    return pack_stored({"model": save_model(model), "summary": summary.get_state()})


def unpack_version(packed: bytes) -> tuple[Model, Summary]:
    state = unpack_stored(packed)
    model = load_model(state["model"])
    return model, Summary.load(model.schema, state["summary"])


@dataclass(frozen=True, eq=False)
class LoadedVersion:
    record: Version
    model: Model
    summary: Summary
    decoder: RowDecoder
    size_bytes: int
    """In bytes, as stored."""

    @cached_property
    def reads_plain_rows(self) -> bool:
        """Whether a request's cost is in proportion to its rows, with no image or sequence."""
        schema = self.model.schema
        return schema.sequence is None and schema.inputs == schema.features

    @cached_property
    def row_cost(self) -> int:
        """The cost of predicting a row, in bytes of weights. An output costs about 2,500."""
        weight_bytes = count_array_bytes(self.model.get_state())
        return max(weight_bytes, 2_500 * len(self.model.schema.output_names))

    @cached_property
    def referral_check(self) -> ReferralCheck | None:
        """None unless the version has a policy that refers unreliable rows."""
        is_enabled = self.record.policy and self.record.policy.refer_unreliable
        return ReferralCheck.from_summary(self.summary) if is_enabled else None

    @classmethod
    def read(cls, connection: Connection, record: Version) -> LoadedVersion:
        packed = blobs.read_blob(connection, record.blob)
        model, summary = unpack_version(packed)
        return cls(record, model, summary, create_decoder(model.schema), len(packed))


@dataclass(eq=False)
class ServableModel:
    """The weights that serve requests: a version's own, or its online model's at one revision."""

    version: LoadedVersion
    model: Model
    revision: int = 0
    last_used: int = field(default=0, kw_only=True)

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.model, self.version.summary, self.version.record.policy)
