"""Who may use the server."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from jaxdeleg.providers.hosted import is_loopback
from jaxdeleg.serve.server.chat import Refusal

KEY_VARIABLE = "JAXDELEG_API_KEY"


def check_access(headers: Headers, key: str) -> None:
    """Refuses a client without the key or, where there is no key, a web page from elsewhere.

    A browser on this machine reaches loopback for any site, which could so spend the user's money.
    """
    if key:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), key.encode())
        if scheme.lower() != "bearer" or not matches:
            raise Refusal(401, "Incorrect API key provided.", "invalid_api_key")
        return
    addresses = "//" + headers.get("host", "localhost"), headers.get("origin", "//localhost")
    if not all(map(_is_local, addresses)):
        raise Refusal(403, f"Only this machine is served, unless {KEY_VARIABLE} is set.")


def _is_local(address: str) -> bool:
    try:
        return is_loopback(urlsplit(address).hostname)
    except ValueError:
        return False
