"""Authentication and authorization."""

from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from neurode.api.api_key_cache import ADMIN_KEY, SECRET_PREFIX, ApiKeyCache
from neurode.errors import Forbidden, Unauthorized
from neurode.store.keys import Key, Scope

Headers = dict[bytes, bytes]


class Authenticator:
    def __init__(self, api_keys: ApiKeyCache, origins: list[str]) -> None:
        self._api_keys = api_keys
        self._origins = {origin.encode() for origin in origins}
        self._loopback_host = b"localhost"

    def check_host_and_origin(self, headers: Headers) -> None:
        """Without authentication, any page in the user's browser could call a loopback address."""
        if self._api_keys.is_enabled:
            return
        host = headers.get(b"host", b"localhost")
        if host != self._loopback_host:
            # DNS rebinding: a hostname that resolves to 127.0.0.1 would pass the origin check.
            if not _is_loopback(host):
                raise Forbidden(
                    "foreign_host",
                    "Host must be localhost or a loopback address while no key is set, got "
                    f"{host.decode('latin-1')!r}. To use another hostname, set NEURODE_ADMIN_KEY.",
                )
            self._loopback_host = host
        origin = headers.get(b"origin")
        if origin is not None and origin != b"http://" + host and origin not in self._origins:
            raise Forbidden(
                "foreign_origin",
                f"Origin {origin.decode('latin-1')!r} may not call this server. To allow it, add "
                "it to NEURODE_CORS_ORIGINS.",
            )

    def find_cached_key(self, headers: Headers) -> Key | None:
        if not self._api_keys.is_enabled:
            return ADMIN_KEY
        return self._api_keys.find_key(_parse_bearer_token(headers.get(b"authorization", b"")))

    async def authenticate_request(self, headers: Headers) -> Key:
        """On a cache miss, wait for a refresh: another process may just have created the key."""
        key = self.find_cached_key(headers)
        secret = _parse_bearer_token(headers.get(b"authorization", b""))
        if key is None and secret.startswith(SECRET_PREFIX.encode()):
            await self._api_keys.wait_for_refresh()
            key = self.find_cached_key(headers)
        if key is None:
            raise Unauthorized("unauthorized", "Send a valid key, as 'Authorization: Bearer KEY'.")
        return key


def authorize_key(key: Key, scope: Scope, model: str | None) -> None:
    """A key that is limited to some models may use only routes that name one of them."""
    if scope not in key.scopes and "admin" not in key.scopes:
        raise Forbidden("forbidden", f"The key must have the '{scope}' scope, got {key.scopes}.")
    if key.models is not None and model not in key.models:
        raise Forbidden("forbidden", f"This key is limited to: {', '.join(key.models)}.")


@lru_cache(maxsize=256)
def _parse_bearer_token(authorization: bytes) -> bytes:
    scheme, _, secret = authorization.partition(b" ")
    return secret.strip() if scheme.lower() == b"bearer" else b""


def _is_loopback(host: bytes) -> bool:
    try:
        name = urlsplit(f"//{host.decode('latin-1')}").hostname or ""
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
