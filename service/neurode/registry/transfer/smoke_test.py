"""Validates and runs the stored model on standard input. On failure, prints why and exits 1."""

import os
import sys
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np

from neurode.algorithms import registry
from neurode.algorithms.base import Learner, Model, PredictOptions, Verifier
from neurode.algorithms.validation import CorruptModelError
from neurode.analysis.explain import Explainer
from neurode.analysis.referral import ReferralCheck
from neurode.analysis.summary import Summary
from neurode.data.batch import UNSEEN, Batch
from neurode.data.images import encode_png
from neurode.data.prepare.decoder import create_decoder
from neurode.data.schema import Schema
from neurode.errors import InvalidInput, NeurodeError
from neurode.registry.model_format import pack_version, unpack_version
from neurode.registry.transfer.checks import check_model, check_summary

_ROW_COUNT = 24
_BASE_MEMORY_BYTES = 3 * 2**30


def validate_model_file(packed: bytes) -> str | None:
    """Return the reason to reject the file, or None."""
    try:
        model, summary = unpack_version(packed)
        check_model(model)
        check_summary(summary)
        with np.errstate(all="ignore"):
            _exercise_model(model, summary)
    except CorruptModelError as error:
        return f"Its model is damaged: {error}."
    except NeurodeError as error:
        return error.detail
    except MemoryError:
        return "Its model takes far more memory than its size accounts for."
    except Exception as error:
        return f"Its model is damaged, and fails with {type(error).__name__}."
    return None


def _exercise_model(model: Model, summary: Summary) -> None:
    """Run each operation that the server will."""
    schema, capabilities = model.schema, registry.get_algorithm(model.algorithm).capabilities
    rows = _synthesize_rows(schema)
    create_decoder(schema).find_warnings(rows)
    msgspec.json.encode(model.predict(rows, PredictOptions()))
    outputs = model.compute_outputs(rows)
    if not np.isfinite(outputs).all():
        raise CorruptModelError("its predictions are not finite")
    is_scored = schema.output_names and rows.sequence_offsets is None
    histograms = summary.drift.compute_histograms(rows.features, outputs if is_scored else None)
    summary.drift.build_report(histograms)
    summary.region.build_warnings(rows.features)
    if summary.calibration is not None:
        with suppress(InvalidInput):  # too few rows were held out
            summary.compute_intervals(rows, outputs, 0.5)
    if summary.approvals is not None:
        summary.approvals.build_threshold_table()
    if schema.positive is not None:
        ReferralCheck.from_summary(summary).find_unreliable(rows)
    if "explain" in capabilities and summary.background is not None:
        Explainer(model, summary).explain(rows.take(np.arange(1)))
    if isinstance(model, Verifier):
        with suppress(InvalidInput):  # the synthetic trace may not resemble a signature
            model.verify(rows, rows)
    if isinstance(model, Learner):
        targets = np.zeros((len(outputs), len(schema.targets))) if schema.targets else None
        with suppress(InvalidInput):  # the synthetic rows may make the update diverge
            model.copy().learn(replace(rows, targets=targets))
    model.export_weights()
    pack_version(model, summary)


def _synthesize_rows(schema: Schema) -> Batch:
    """Rows that span each input's range, with unseen categories and missing values."""
    features = np.empty((_ROW_COUNT, len(schema.inputs)))
    for index, feature in enumerate(schema.inputs):
        if feature.type == "category":
            last_code = len(feature.categories) - 1
            features[:, index] = np.linspace(UNSEEN, last_code, _ROW_COUNT).round()
        else:
            features[:, index] = np.linspace(feature.low or 0, feature.high or 0, _ROW_COUNT)
    features[-1] = np.nan
    if schema.task == "transcription":
        page = np.ones((48, 96), np.float32)
        page[12:36, 20:76:8] = page[24, 20:76] = 0
        return Batch(features[:1], images=[encode_png(page)])
    offsets = np.array([0, _ROW_COUNT]) if schema.sequence else None
    previous = np.zeros((_ROW_COUNT, len(schema.targets))) if schema.window else None
    return Batch(features, sequence_offsets=offsets, previous_targets=previous)


def main() -> None:
    packed = sys.stdin.buffer.read()
    if sys.platform == "linux":
        import resource

        memory_limit = _BASE_MEMORY_BYTES + 16 * len(packed)
        with suppress(ValueError):  # a lower limit is in force already
            resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    if reason := validate_model_file(packed):
        sys.stdout.buffer.write(reason.encode(errors="replace"))
        sys.stdout.buffer.flush()
    os._exit(bool(reason))  # interpreter shutdown would only delay the response


if __name__ == "__main__":
    main()
