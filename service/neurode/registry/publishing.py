"""Publishing and deleting versions, and moving aliases. Online updates are preserved."""

from collections.abc import Sequence
from typing import NamedTuple

from neurode.analysis.policy import Policy
from neurode.errors import Conflict, InvalidInput
from neurode.registry.model_format import pack_version, unpack_version
from neurode.registry.online_model import OnlineModel, replay_update_log, write_checkpoint
from neurode.registry.policies import check_policy_features, set_policy, update_audit
from neurode.store import blobs, erasure, idempotency, jobs, models, shadow_queue, versions
from neurode.store.database import Connection, Database
from neurode.store.models import ModelRecord
from neurode.store.versions import LATEST, PRODUCTION, Parent, Version, VersionDetails
from neurode.training.spec import Value

_CHANGES_PREFIX = "Compared with the version in service,"
_SHADOW_SETTING = "the model's 'shadow' setting"


def get_learn_route(name: str) -> str:
    """The route under which a model's idempotency keys are stored."""
    return f"learn/{name}"


class Publication:
    """Stages the blob and replays the log first, so that `commit` holds the lock briefly."""

    def __init__(
        self, database: Database, name: str, packed: bytes, job_id: str | None = None
    ) -> None:
        self._name = name
        self._blob = blobs.stage_blob(database, packed, job_id)
        with database.read() as connection:
            record = models.get_model(connection, name)
            self._online_model = replay_update_log(connection, record) if record.revision else None

    def commit(
        self, connection: Connection, details: VersionDetails, changes: Sequence[str] = ()
    ) -> Version:
        """`changes` describe what callers would not expect. If there are any, and the new version
        would be served, `production` is set to what is served now."""
        record = models.get_model(connection, self._name, lock=True)
        blob_id = self._blob.commit(connection)
        # A copy or an import brings its source's notes.
        notes = [note for note in details.notes if not note.startswith(_CHANGES_PREFIX)]
        served_number, online_model = record.newest, None
        if record.revision:
            online_model = replay_update_log(connection, record, self._online_model)
            frozen = _freeze_online_model(connection, online_model, online_model.version.record)
            served_number = frozen.version
            notes.append(_describe_freeze(online_model, served_number))
        if changes:
            note = f"{_CHANGES_PREFIX} this one {' and '.join(changes)}."
            if PRODUCTION not in record.aliases:
                comment = "Set automatically, as the next version would change what callers get."
                versions.move_alias(
                    connection, record, PRODUCTION, served_number, by=None, comment=comment
                )
                note += (
                    f" So the alias 'production' now keeps version {served_number} in service, and "
                    "callers get no later version or learned row until you move or delete it. To "
                    "serve such a version at once, send 'replace': true."
                )
            notes.append(note)
        details = details.model_copy(update={"notes": notes})
        version = versions.add_version(connection, self._name, details, blob_id)
        if online_model is not None:
            _carry_over_held_rows(connection, online_model, version)
        return version


def _describe_freeze(online_model: OnlineModel, number: int) -> str:
    note = (
        f"The live copy had learned {online_model.revision:,} rows. So that they are not lost, "
        f"it was frozen as version {number}."
    )
    if held_row_count := online_model.learning.held_row_count:
        note += (
            f" The update guard was holding {held_row_count:,} of them. They stay held if this "
            "version reads the same columns and categories; otherwise send them again."
        )
    return note


def _carry_over_held_rows(connection: Connection, earlier: OnlineModel, version: Version) -> None:
    """Start the live copy of the new `version` with the rows that `earlier` was holding."""
    if earlier.learning.held_row_count:
        record = models.get_model(connection, version.model)
        online_model = replay_update_log(connection, record)
        if learning := online_model.learning.inherit_withheld(earlier.learning):
            write_checkpoint(connection, record, online_model.with_learning(learning))


def _freeze_online_model(
    connection: Connection, online_model: OnlineModel, source: Version
) -> Version:
    """`source` is the record of the online model's version, with any change of policy."""
    parent = Parent(model=source.model, version=source.version, revision=online_model.revision)
    changed: dict[str, object] = {"origin": "live", "parent": parent, "job": None}
    changed |= {"metrics": None, "online": online_model.build_report(), "notes": []}
    packed = pack_version(online_model.model, online_model.version.summary)
    blob = blobs.write_blob(connection, packed)
    return versions.add_version(connection, source.model, source.model_copy(update=changed), blob)


class PolicyChange(NamedTuple):
    policy: Policy | None
    positive: Value | None
    """The adverse class, if the request confirms it."""
    replace: bool
    """Whether the version may take learned rows out of service."""


def derive_version(
    database: Database, name: str, selector: str, change: PolicyChange | None
) -> Version:
    """Freeze the online model, or copy a version, as the newest."""
    with database.read() as connection:
        record = models.get_model(connection, name)
        source = versions.select_version(connection, record, selector)
        is_freeze = selector == LATEST
        has_updates = is_freeze and record.revision > 0
        online_model = replay_update_log(connection, record) if has_updates else None
        packed = None if has_updates else blobs.read_blob(connection, source.blob)
    if change is not None:
        source = set_policy(source, change.policy, change.positive)
        if packed is not None:
            source = update_audit(source, unpack_version(packed)[1])
    elif source.policy is not None:
        # Release 0.1.0 stored policies without this check.
        check_policy_features(source.policy, source.input_schema)
    publication = None if packed is None else Publication(database, name, packed)
    with database.write() as connection:
        record = models.get_model(connection, name, lock=True)
        if is_freeze and record.newest != source.version:
            raise Conflict(
                "model_changed", "A new version was just published. Check it, and try again."
            )
        if is_freeze and record.revision:
            online_model = replay_update_log(connection, record, online_model)
            version = _freeze_online_model(connection, online_model, source)
            _carry_over_held_rows(connection, online_model, version)
            return version
        if publication is None:
            raise Conflict(
                "model_changed", "The live copy was just discarded. Check it, and try again."
            )
        copy = {"origin": "copy", "parent": Parent(model=name, version=source.version), "job": None}
        changes = []
        if change is not None and not change.replace and record.revision:
            changes = ["lacks the rows that the live copy learned, which 'from': 'latest' keeps"]
        return publication.commit(connection, source.model_copy(update=copy), changes)


def discard_online_model(database: Database, name: str) -> None:
    with database.write() as connection:
        models.reset_online_model(connection, models.get_model(connection, name, lock=True))


def move_alias(
    database: Database,
    name: str,
    alias: str,
    selector: str | None,
    *,
    by: str | None,
    comment: str | None = None,
) -> int | None:
    """Removes the alias when `selector` is None."""
    if LATEST in (alias, selector):
        raise InvalidInput(
            "invalid_alias",
            "'latest' always means the live copy, which changes. To promote what it has learned, "
            "freeze it with POST /versions and point an alias at that version's number.",
        )
    with database.write() as connection:
        record = models.get_model(connection, name, lock=True)
        version = versions.select_version(connection, record, selector or alias)
        number = None if selector is None else version.version
        if number is None and record.shadow == alias:
            _require_unused(f"Alias '{alias}'", [_SHADOW_SETTING])
        versions.move_alias(connection, record, alias, number, by=by, comment=comment)
    return number


def delete_version(database: Database, name: str, number: int) -> None:
    with database.write() as connection:
        record = models.get_model(connection, name, lock=True)
        version = versions.get_version(connection, record, number)
        dependents = [f"alias '{alias}'" for alias, to in record.aliases.items() if to == number]
        if number == record.newest and record.revision:
            dependents.append(f"its live copy, which has learned {record.revision:,} rows")
        if number == record.resolve_shadow():
            dependents.append(_SHADOW_SETTING)
        is_queued = shadow_queue.count_rows(connection, name, number) > 0
        if is_queued or models.has_logged_predictions(connection, name, number):
            dependents.append("logged predictions")
        dependents += [
            f"job {job.id}"
            for job in jobs.list_unfinished(connection)
            if job.source and (job.source.model, job.source.version) == (name, number)
        ]
        _require_unused(f"Version {number}", dependents)
        versions.delete_version(connection, record, version)


def delete_model(database: Database, name: str) -> None:
    with database.write() as connection:
        record = models.get_model(connection, name, lock=True)
        _require_unused(f"Model '{name}'", _list_dependents(connection, record))
        models.delete_model(connection, record)
        erasure.erase_model_from_jobs(connection, name)
        idempotency.delete_for_route(connection, get_learn_route(name))


def _list_dependents(connection: Connection, record: ModelRecord) -> list[str]:
    dependents = [f"alias '{alias}'" for alias in record.aliases]
    if models.has_logged_predictions(connection, record.name, None):
        dependents.append("logged predictions")
    return dependents + [
        f"job {job.id}"
        for job in jobs.list_unfinished(connection)
        if record.name in (job.model, job.source and job.source.model)
    ]


def _require_unused(resource: str, dependents: list[str]) -> None:
    if dependents:
        raise Conflict(
            "in_use", f"{resource} is needed by {', '.join(dependents[:10])}. Remove that first."
        )
