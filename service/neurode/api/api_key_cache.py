"""API keys, cached in memory so that a prediction needs no query."""

import asyncio
import hashlib
import secrets
import threading
import time

from pydantic import SecretStr

from neurode.errors import Conflict
from neurode.store import keys
from neurode.store.database import Database
from neurode.store.keys import Key, Scope
from neurode.store.tables import get_utc_now

SECRET_PREFIX = "nrd_"
ADMIN_KEY = Key(id="admin", name="admin", scopes=["admin"], models=None, created_at=get_utc_now())


def _hash_secret(secret: bytes) -> str:
    # A fast hash is enough: secrets are 256 random bits, not passwords.
    return hashlib.sha256(secret).hexdigest()


class ApiKeyCache:
    def __init__(self, database: Database, admin_secret: SecretStr | None) -> None:
        self.is_enabled = admin_secret is not None
        self._database = database
        self._admin_keys = {}
        if admin_secret is not None:
            self._admin_keys[_hash_secret(admin_secret.get_secret_value().encode())] = ADMIN_KEY
        # One tuple, so that a refresh replaces both indexes atomically.
        self._indexes: tuple[dict[str, Key], dict[bytes, Key]] = self._admin_keys, {}
        self._fingerprint: object = None
        self._refresh_lock = threading.Lock()
        self._refresh_time = 0.0

    def find_key(self, secret: bytes) -> Key | None:
        by_digest, by_secret = self._indexes
        key = by_secret.get(secret)
        if key is None and (key := by_digest.get(_hash_secret(secret))):
            by_secret[secret] = key  # hashing per request would add a tenth to a prediction's cost
        return key

    def refresh(self) -> None:
        if not self.is_enabled:
            return
        start_time = time.monotonic()
        with self._refresh_lock:
            fingerprint = keys.read_fingerprint(self._database)
            if fingerprint != self._fingerprint:
                with self._database.read() as connection:
                    by_digest = {key.digest: key for key in keys.read_all_keys(connection)}
                self._indexes, self._fingerprint = (by_digest | self._admin_keys, {}), fingerprint
        self._refresh_time = start_time

    async def wait_for_refresh(self) -> None:
        """Wait up to 1 s for the periodic refresh, so that an invalid key causes no query."""
        start_time = time.monotonic()
        while self._refresh_time < start_time and time.monotonic() < start_time + 1:
            await asyncio.sleep(0.02)

    def create_key(
        self, name: str, scopes: list[Scope], models: list[str] | None
    ) -> tuple[Key, str]:
        if not self.is_enabled:
            detail = "Authentication is disabled. Restart the server with NEURODE_ADMIN_KEY set."
            raise Conflict("keys_are_off", detail)
        secret = SECRET_PREFIX + secrets.token_urlsafe(32)
        digest = _hash_secret(secret.encode())
        with self._database.write() as connection:
            key = keys.add_key(connection, name=name, digest=digest, scopes=scopes, models=models)
        self.refresh()
        return key, secret

    def revoke_key(self, key_id: str) -> None:
        with self._database.write() as connection:
            keys.delete_key(connection, keys.get_key(connection, key_id))
        self.refresh()
