"""The client's methods for the prediction log, outcomes, monitoring and comparing versions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any, cast

from neurode.client.connection import Connection
from neurode.client.jobs import DataSource
from neurode.client.responses import Dataset, Json, Model, Selector
from neurode.client.values import to_builtin


class MonitoringMixin:
    """`filters` are `reference`, `version`, `since` and `before`. A time with no zone is UTC."""

    _connection: Connection
    upload: Callable[..., Dataset]

    def update_model(self, model: str, **settings: Any) -> Model:
        """Change `log_predictions`, `reference_column`, `audit_columns`, `retention_days`,
        `shadow` or `tracking`. The other settings keep their values."""
        return cast(Model, self._send_repeatable("PATCH", ["models", model], settings))

    def list_predictions(self, model: str, **filters: Any) -> Iterator[Json]:
        """List log entries, newest first. `labelled`, `shadow` and `failed` are filters too, and
        `reasons=False` skips computing deferred reasons."""
        return self._connection.paginate(["models", model, "predictions"], **_format_query(filters))

    def get_prediction(self, model: str, prediction_id: str) -> Json:
        return cast(Json, self._connection.get(["models", model, "predictions", prediction_id]))

    def erase_predictions(self, model: str, reference: str | int) -> int:
        """Erase one case's log entries. Returns their number."""
        route, query = ["models", model, "predictions"], {"reference": reference}
        return int(self._connection.request("DELETE", route, query=query)["deleted"])

    def post_labels(
        self, model: str, labels: Sequence[Mapping[str, Any]], *, learn: bool = False
    ) -> Json:
        """Store up to 10,000 outcomes: each a `target`, and an `id` or a `reference`."""
        items = [{key: to_builtin(value) for key, value in label.items()} for label in labels]
        request = {"labels": items, "learn": learn}
        return self._send_repeatable("POST", ["models", model, "labels"], request)

    def create_dataset_from_log(
        self, model: str, after: Dataset | None = None, **filters: Any
    ) -> Dataset:
        """Make a dataset of the rows of `after`, then the labelled log entries."""
        route = ["models", model, "predictions", "dataset"]
        query = _format_query(filters) | {"after": after and after["id"]}
        return cast(Dataset, self._connection.request("POST", route, query=query))

    def monitor(self, model: str, version: Selector | None = None, days: int | None = None) -> Json:
        """Return traffic, drift, outcomes and approvals by group."""
        route = ["models", model, "monitor"]
        return cast(Json, self._connection.get(route, version=version, days=days))

    def compare(
        self,
        model: str,
        versions: Sequence[Selector],
        data: DataSource | None = None,
        **options: Any,
    ) -> Json:
        """Compare `versions` with the first of them on `data`, or else on the prediction log.
        `options` are `weight` for the one, and `since` and `before` for the other."""
        dataset = data if data is None or isinstance(data, dict) else self.upload(data)
        query = _format_query(options) | {"dataset": dataset and dataset["id"]}
        route = ["models", model, "compare"]
        return cast(Json, self._connection.get(route, version=list(versions), **query))

    def _send_repeatable(self, method: str, route: list[str], body: Json) -> Json:
        response = self._connection.request(method, route, body, is_safe_to_retry=lambda: True)
        return cast(Json, response)


def _format_query(query: Json) -> Json:
    return {name: v.isoformat() if isinstance(v, date) else v for name, v in query.items()}
