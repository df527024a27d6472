"""Receiving an upload: it streams to a temporary file, which is then ingested."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from neurode.api.dependencies import Dependencies
from neurode.api.routing import build_request_key
from neurode.data.io import ReadOptions, is_compressed
from neurode.errors import InvalidInput, Unavailable
from neurode.jobs.ingestion import Upload, ingest_upload, store_dataset
from neurode.jobs.source_files import restore_source, retype_stored_values
from neurode.limits import check_limit
from neurode.locked_directories import create_locked_path
from neurode.store.datasets import Dataset
from neurode.store.idempotency import RequestKey

_MAX_IN_PROCESS_BYTES = 8 * 2**20
# Dedicated pools: these tasks wait for the database, and their number bounds memory use.
_IN_PROCESS_THREADS, _READER_THREADS = ThreadPoolExecutor(4), ThreadPoolExecutor(2)


async def receive_dataset(
    service: Dependencies, request: Request, name: str | None, options: ReadOptions
) -> bytes:
    check_limit("upload_bytes", int(request.headers.get("content-length", 0)), "The file")
    async with _create_upload_path() as path:
        filename, content_type = await _save_body(request, path)
        key = await asyncio.to_thread(_build_request_key, request, path)
        upload = Upload(path, name or filename or "dataset", content_type, options, key)
        return await _ingest_upload(service, upload)


async def reread_dataset(
    service: Dependencies, dataset: Dataset, changes: ReadOptions, key: RequestKey | None
) -> bytes:
    """Ingest the file of `dataset` again, with `changes` to its options."""
    run, database = asyncio.get_running_loop().run_in_executor, service.database
    async with _create_upload_path() as path:
        if source := await run(_READER_THREADS, restore_source, database, dataset, path):
            options = source.options.merge_options(changes)
            upload = Upload(path, source.name, source.content_type, options, key)
            return await _ingest_upload(service, upload)
    table = await run(_READER_THREADS, retype_stored_values, database, dataset, changes)
    return await run(_READER_THREADS, store_dataset, database, dataset.name, table, key)


async def _ingest_upload(service: Dependencies, upload: Upload) -> bytes:
    run = asyncio.get_running_loop().run_in_executor
    is_large = upload.path.stat().st_size > _MAX_IN_PROCESS_BYTES
    if is_large or is_compressed(upload.path, upload.name, upload.content_type):
        return await run(_READER_THREADS, service.readers.ingest_upload, upload)
    return await run(_IN_PROCESS_THREADS, ingest_upload, service.database, upload)


@asynccontextmanager
async def _create_upload_path() -> AsyncIterator[Path]:
    try:
        with create_locked_path("upload") as path:
            try:
                yield path
            finally:
                # In a thread, because deleting a large file blocks.
                await asyncio.to_thread(path.unlink, missing_ok=True)
    except ClientDisconnect:
        raise InvalidInput("incomplete_request", "The connection closed mid-upload.") from None
    except OSError as error:
        detail = f"The server could not write the file: {error.strerror}. Free some disk space."
        raise Unavailable("disk_full", detail) from error


async def _save_body(request: Request, path: Path) -> tuple[str | None, str | None]:
    """Return the file's name and content type, if the request gives them."""
    content_type = request.headers.get("content-type")
    with path.open("wb") as output:
        if not (content_type or "").startswith("multipart/form-data"):
            async for chunk in _stream_body(request):
                await asyncio.to_thread(output.write, chunk)
            return None, content_type
        parser = MultiPartParser(request.headers, _stream_body(request), max_files=1)
        try:
            form = await parser.parse()
        except (MultiPartException, ValueError) as error:
            raise InvalidInput("invalid_form", f"The form cannot be parsed: {error}") from None
        try:
            file = form.get("file")
            if not isinstance(file, UploadFile) or len(form) > 1:
                detail = "Send a form with one part, the file, named 'file'. Options go in the URL."
                raise InvalidInput("invalid_form", detail)
            while chunk := await file.read(2**18):
                await asyncio.to_thread(output.write, chunk)
            return (file.filename or "")[-255:], file.content_type
        finally:
            await form.close()


async def _stream_body(request: Request) -> AsyncGenerator[bytes]:
    byte_count = 0
    async for chunk in request.stream():
        byte_count += len(chunk)
        check_limit("upload_bytes", byte_count, "The file")
        yield chunk


def _build_request_key(request: Request, path: Path) -> RequestKey | None:
    if "idempotency-key" not in request.headers:
        return None
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    headers = dict(request.scope["headers"])
    return build_request_key(
        "datasets", request.scope["key"], headers, request.scope["query_string"], digest
    )
