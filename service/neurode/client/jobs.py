"""Datasets, and the jobs that run on them."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from neurode.client.connection import Connection
from neurode.client.errors import JobFailed
from neurode.client.responses import Dataset, Job, JobStatus, Selector
from neurode.client.rows import Frame
from neurode.client.terminal import open_progress_bar
from neurode.errors import NeurodeError

File = str | os.PathLike[str]
DataSource = File | Frame | Dataset | list[File | Frame | Dataset]
"""A file or a frame to upload, or what `upload` returned. A list of them is several logs."""

_REDRAW_SECONDS = 0.2
_POLL_SECONDS = 20


class JobsMixin:
    """The dataset and job methods of `Client`. `fields` are those of POST /v1/jobs."""

    _connection: Connection
    _show_progress: bool
    _timeout: float

    def upload(self, data: File | Frame, name: str | None = None, **options: Any) -> Dataset:
        """`options` override format detection: `header`, `skip_rows`, `sheet`, `date_order`,
        `decimal`, `delimiter`, `encoding`, and `types` such as {"zip": "category"}."""
        with ExitStack() as stack:
            if isinstance(data, str | os.PathLike):
                file = Path(data).expanduser()
            else:
                from neurode.client.frames import to_polars

                file = Path(stack.enter_context(TemporaryDirectory()), "frame.parquet")
                to_polars(data).write_parquet(file)
            route, query = ["datasets"], {"name": name or file.name, **_format_options(options)}
            dataset = self._connection.request("POST", route, file, query=query, idempotent=True)
        return cast(Dataset, dataset)

    def reread(self, dataset: Dataset | str, **options: Any) -> Dataset:
        """Read the dataset's file again as a new dataset, with changes to `upload`'s options."""
        route, query = ["datasets", _get_id(dataset), "reread"], _format_options(options)
        return cast(Dataset, self._connection.request("POST", route, query=query, idempotent=True))

    def datasets(self) -> Iterator[Dataset]:
        return self._connection.paginate(["datasets"])

    def delete_dataset(self, dataset: Dataset | str) -> None:
        self._connection.request("DELETE", ["datasets", _get_id(dataset)])

    def train(self, model: str, data: DataSource, **fields: Any) -> Job:
        """Train the model's next version, and wait for it."""
        return self.wait(self.submit("train", model, data, **fields))

    def cross_validate(self, model: str, data: DataSource, **fields: Any) -> Job:
        return self.wait(self.submit("cross_validate", model, data, **fields))

    def search(self, model: str, data: DataSource, **fields: Any) -> Job:
        return self.wait(self.submit("search", model, data, **fields))

    def prune(self, model: str, data: DataSource | None = None, **fields: Any) -> Job:
        return self.wait(self.submit("prune", model, data, **fields))

    def extract_rules(self, model: str, data: DataSource | None = None, **fields: Any) -> Job:
        """Extract rules that approximate `model`, and publish them as the job's `model`."""
        return self.wait(self.submit("rules", model, data, **fields))

    def score(self, model: str, data: DataSource, out: File | None = None, **fields: Any) -> Job:
        """Evaluate a version on a dataset, and write its predictions to `out` as CSV."""
        job = self.wait(self.submit("score", model, data, **fields))
        if out is not None:
            self._connection.download(["jobs", job["id"], "result"], Path(out))
        return job

    def submit(
        self,
        kind: str,
        model: str,
        data: DataSource | None = None,
        *,
        test: DataSource | None = None,
        continue_from: Selector | None = None,
        **fields: Any,
    ) -> Job:
        """Queue a job without waiting. If it is rejected, the datasets it uploaded are deleted."""
        request = {"kind": kind, "model": model, **fields}
        if continue_from is not None:
            request["from"] = continue_from
        with ExitStack() as rollback:

            def resolve_id(source: File | Frame | Dataset) -> str:
                if not isinstance(source, dict):
                    source = self.upload(source)
                    rollback.callback(self.discard, source)
                return source["id"]

            for field, source in (("dataset", data), ("test_dataset", test)):
                if isinstance(source, list):
                    request[field] = list(map(resolve_id, source))
                elif source is not None:
                    request[field] = resolve_id(source)
            job = self._connection.request("POST", ["jobs"], request, idempotent=True)
            rollback.pop_all()
        return cast(Job, job)

    def discard(self, dataset: Dataset | str) -> None:
        """Delete a dataset and ignore failure, for cleanup after another error."""
        with suppress(NeurodeError):
            self.delete_dataset(dataset)

    def wait(self, job: Job | str, seconds: float = float("inf")) -> Job:
        """Return the job when it succeeds. Raise `JobFailed` if it fails or is cancelled, and
        `TimeoutError` after `seconds`. Neither a timeout nor Ctrl-C cancels the job."""
        job_id, deadline = _get_id(job), time.monotonic() + seconds
        try:
            with open_progress_bar(self._show_progress) as update_progress:
                interval = _REDRAW_SECONDS if update_progress else _POLL_SECONDS
                poll_seconds = min(interval, self._timeout / 2)
                while True:
                    remaining_seconds = max(0, deadline - time.monotonic())
                    wait_seconds = f"{min(poll_seconds, remaining_seconds):.3f}"
                    state: Job = self._connection.get(["jobs", job_id], wait=wait_seconds)
                    if state["finished_at"] is not None:
                        break
                    if remaining_seconds <= poll_seconds:
                        raise TimeoutError(f"Job {job_id} is still {state['status']}.")
                    if update_progress:
                        update_progress(state)
        except (KeyboardInterrupt, TimeoutError) as error:
            error.add_note(
                f"The job continues. 'neurode jobs wait {job_id}' follows it, "
                f"and 'neurode jobs cancel {job_id}' stops it."
            )
            raise
        if state["status"] != "succeeded":
            raise JobFailed(state)
        return state

    def job(self, job: Job | str) -> Job:
        return cast(Job, self._connection.get(["jobs", _get_id(job)]))

    def jobs(self, model: str | None = None, status: JobStatus | None = None) -> Iterator[Job]:
        """List jobs, newest first."""
        return self._connection.paginate(["jobs"], model=model, status=status)

    def cancel(self, job: Job | str) -> Job:
        route = ["jobs", _get_id(job), "cancel"]
        return cast(Job, self._connection.request("POST", route, is_safe_to_retry=lambda: True))


def _format_options(options: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(types := options.get("types"), dict):
        return options
    return options | {"types": ",".join(f"{name}:{dtype}" for name, dtype in types.items())}


def _get_id(record: Job | Dataset | str) -> str:
    return record if isinstance(record, str) else record["id"]
