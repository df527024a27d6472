"""Export and import of a version as one file.

The file has three lines of text (a header with the format number, the SHA-256 of the rest, and the
version's metadata), and then the stored model: safetensors and JSON, with no code.
"""

import hashlib
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

import msgspec

from neurode.errors import Conflict, InvalidInput
from neurode.registry.model_format import ServableModel, pack_version, unpack_version
from neurode.registry.online_model import OnlineModel
from neurode.registry.policies import check_policy_features
from neurode.registry.publishing import Publication
from neurode.registry.serving import find_served_version, list_schema_changes
from neurode.store import models
from neurode.store.database import Database
from neurode.store.versions import Parent, Version, VersionDetails
from neurode.training.spec import TrainSpec

FORMAT = 1
_HEADER = re.compile(rb"Neurode version, format ([0-9]{1,9})\n")
_SMOKE_TEST_TIMEOUT = 180  # it may have to compile the kernels that learn
_smoke_test_lock = threading.Lock()


def export_version(served: ServableModel) -> bytes:
    """An online model is exported with its current weights."""
    record = served.version.record
    parent = Parent(model=record.model, version=record.version, revision=served.revision)
    changed: dict[str, object] = {"parent": parent}
    if isinstance(served, OnlineModel) and served.revision:
        changed |= {"metrics": None, "online": served.build_report(), "notes": []}
    fields = set(VersionDetails.model_fields)
    details = record.model_copy(update=changed).model_dump_json(include=fields)
    return build_version_file(details.encode(), pack_version(served.model, served.version.summary))


def build_version_file(details: bytes, packed: bytes) -> bytes:
    content = b"%b\n%b" % (details, packed)
    checksum = hashlib.sha256(content).hexdigest().encode()
    return b"Neurode version, format %d\n%b\n%b" % (FORMAT, checksum, content)


def import_version(
    database: Database,
    name: str,
    file: bytes,
    replace: bool = False,
    acknowledged: Sequence[str] = (),
) -> Version:
    """As the newest version of `name`, which is created if it does not exist. `acknowledged`
    extends the policy's `acknowledge_protected`."""
    details, packed = _parse_file(file)
    _run_smoke_test(packed)
    model, _ = unpack_version(packed)
    if (model.algorithm, model.schema) != (details.algorithm, details.input_schema):
        _reject_file("Its details describe another model than it holds.")
    if (policy := details.policy) is not None:
        names = list(dict.fromkeys([*policy.acknowledge_protected, *acknowledged]))
        policy = policy.model_copy(update={"acknowledge_protected": names})
        policy.validate_schema(model.schema)
        check_policy_features(policy, model.schema)
        details = details.model_copy(update={"policy": policy})
    with database.write() as connection:
        models.create_if_absent(connection, name)
    publication = Publication(database, name, packed)
    with database.write() as connection:
        models.get_model(connection, name, lock=True)
        replaced, changes = find_served_version(connection, name), []
        if replaced is not None and not replace:
            changes = list_schema_changes(replaced.input_schema, model.schema)
        # The ids of its dataset, job and parent mean nothing here.
        changed: dict[str, object] = dict.fromkeys(["dataset", "job", "parent"])
        changed |= {"origin": "import", "notes": [*details.notes, *_build_notes(details, replaced)]}
        return publication.commit(connection, details.model_copy(update=changed), changes)


def _parse_file(file: bytes) -> tuple[VersionDetails, bytes]:
    header = _HEADER.match(file)
    if header is None:
        _reject_file("It is not a version file. Send the bytes of GET .../export as the body.")
    if int(header[1]) > FORMAT:
        raise Conflict(
            "newer_format", "A newer release of Neurode made this file. Upgrade Neurode."
        )
    checksum, _, content = file[header.end() :].partition(b"\n")
    if hashlib.sha256(content).hexdigest().encode() != checksum:
        _reject_file(
            "It does not match its checksum, so it was truncated or modified. Export it again."
        )
    metadata, _, packed = content.partition(b"\n")
    try:
        details = VersionDetails.model_validate(msgspec.json.decode(metadata))
        spec = TrainSpec.model_validate(details.spec).model_dump(mode="json")
    except msgspec.DecodeError, ValueError, RecursionError:
        _reject_file("Its details are not those of a version.")
    return details.model_copy(update={"spec": spec}), packed


def _run_smoke_test(packed: bytes) -> None:
    """In a subprocess, because kernels do not check bounds and a corrupt model could crash."""
    command = [sys.executable, "-P", "-m", f"{__name__}.smoke_test"]
    try:
        with _smoke_test_lock:
            process = subprocess.run(
                command, input=packed, capture_output=True, timeout=_SMOKE_TEST_TIMEOUT
            )
    except subprocess.TimeoutExpired:
        _reject_file(f"Its model did not predict within {_SMOKE_TEST_TIMEOUT} seconds.")
    if process.returncode:
        _reject_file(process.stdout.decode() or "Its model crashed in a test prediction.")


def _build_notes(details: VersionDetails, replaced: Version | None) -> list[str]:
    notes = []
    if source := details.parent:
        learned = f", with {source.revision:,} rows learned since" if source.revision else ""
        notes.append(f"Imported from version {source.version} of '{source.model}'{learned}.")
    if replaced and replaced.policy and replaced.policy != details.policy:
        current = "the one in its file" if details.policy else "none"
        notes.append(
            f"Version {replaced.version} has a decision policy that this version does not keep: "
            f"it has {current}. To set one, use POST /versions."
        )
    return notes


def _reject_file(reason: str) -> NoReturn:
    raise InvalidInput("invalid_version_file", f"The file cannot be imported. {reason}") from None
