"""The limit on the size of a response: predictions times outputs."""

from neurode.data.batch import Batch
from neurode.data.row_decoder import RowDecoder
from neurode.data.row_sources import RowSource, TensorRows
from neurode.data.schema import Schema
from neurode.limits import check_limit, get_limits


def count_outputs(schema: Schema, *, explain: bool = False) -> int:
    """The values in one prediction: its classes or targets, and with `explain` contributions."""
    output_count = max(len(schema.output_names), 1)
    if explain:
        output_count += len(schema.features) * (output_count if schema.task == "regression" else 1)
    return output_count


def check_output_size(schema: Schema, prediction_count: int, *, explain: bool = False) -> None:
    output_count = count_outputs(schema, explain=explain)
    if prediction_count * output_count > get_limits().output_values:
        check_limit(
            "output_values",
            prediction_count * output_count,
            f"A response of {prediction_count:,} rows times {output_count:,} outputs",
            'Send fewer rows, or predict a whole dataset with a job of {"kind": "score"}',
        )


def decode_within_limit(
    source: RowSource, decoder: RowDecoder, *, targets: bool = False, explain: bool = False
) -> tuple[Batch, int]:
    """Return the decoded rows and their number of predictions, or raise `TooLarge`."""
    schema = decoder.schema
    is_per_sequence = schema.sequence is not None and schema.sequence.per == "sequence"
    if isinstance(source, TensorRows) and not (is_per_sequence or schema.window):
        # Check before decoding too, since a binary tensor can have a row in each byte.
        check_output_size(schema, source.max_row_count)
    rows = decoder.decode_rows(source, targets=targets)
    prediction_count = len(rows) if is_per_sequence else len(rows.features)
    check_output_size(schema, prediction_count, explain=explain)
    return rows, prediction_count
