"""A client's request, checked."""

import json
import math
from dataclasses import dataclass
from typing import Any

from jaxdeleg.messages import quoted
from jaxdeleg.providers.completions import text_in

# Other fields are refused, since some endpoints take an address, a key or a model from them.
_SETTINGS = frozenset(
    """
    audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens
    max_tokens metadata modalities moderation n parallel_tool_calls prediction presence_penalty
    prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort response_format
    safety_identifier seed service_tier stop store temperature tool_choice tools top_logprobs top_p
    user verbosity web_search_options
    chat_template_kwargs min_p min_tokens reasoning repeat_penalty repetition_penalty top_a top_k
    typical_p
    """.split()  # noqa: SIM905
)
_OWN_FIELDS = frozenset({"model", "messages", "stream", "stream_options", "jaxdeleg"})
_NOT_FITTED = ("tools", "functions", "audio", "web_search_options")
_ROLES = ("system", "developer", "user", "assistant")
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refusal(Exception):
    """An error to send to a client."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        *,
        param: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.retry_after = status, code, param, retry_after

    @property
    def body(self) -> dict[str, Any]:
        """The error in OpenAI's shape."""
        usual = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = _ERROR_TYPES.get(self.status, usual)
        return {"error": dict(message=str(self), type=kind, param=self.param, code=self.code)}  # noqa: C408

    @property
    def headers(self) -> dict[str, str]:
        return {"Retry-After": str(math.ceil(self.retry_after))} if self.retry_after else {}


@dataclass(frozen=True)
class ChatRequest:
    """What a client asks.

    Attributes:
        settings: The fields to pass on, besides the messages.
        include_usage: Whether a stream is to end with its usage.
        features: The client's values for the policy's features, other than the text.
    """

    messages: list[dict[str, Any]]
    settings: dict[str, Any]
    stream: bool = False
    include_usage: bool = False
    features: dict[str, Any] | None = None

    @property
    def question(self) -> str:
        """The text of the user's last message."""
        own = [message.get("content") for message in self.messages if message["role"] == "user"]
        return text_in(own[-1]) if own else ""

    def is_like_table(self, reads_json: bool) -> bool:
        """Returns whether it asks in text for one reply in text, or in JSON if the table did."""
        settings = self.settings
        form = settings.get("response_format", {"type": "text"})
        return (
            not any(settings.get(name) for name in _NOT_FITTED)
            and settings.get("n", 1) == 1
            and (reads_json or form == {"type": "text"})
            and all(map(_is_text, self.messages))
        )


def parse_request(data: bytes) -> ChatRequest:
    """Reads the body of a request. A field that is null counts as absent.

    Raises:
        Refusal: With the status 400.
    """
    try:
        body = json.loads(data, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise Refusal(400, "The body must be a JSON object.")
    body = {name: value for name, value in body.items() if value is not None}
    if not body.get("logprobs"):  # The policy may need them all the same.
        body.pop("logprobs", None)
    for name in body.keys() - _SETTINGS - _OWN_FIELDS:
        raise Refusal(400, f"Unknown parameter: {quoted(name)}.", "unknown_parameter", param=name)
    messages = _field(body, "messages", list, "a list") or []
    if not messages or not all(map(_is_message, messages)):
        message = "'messages' must be a list of one or more objects with a role and content."
        raise Refusal(400, message, param="messages")
    options = _field(body, "stream_options", dict, "an object") or {}
    own = _field(body, "jaxdeleg", dict, "an object") or {}
    return ChatRequest(
        messages,
        {name: value for name, value in body.items() if name in _SETTINGS},
        bool(_field(body, "stream", bool, "true or false")),
        bool(options.get("include_usage")),
        _field(own, "features", dict, "an object"),
    )


def _field(body: dict[str, Any], name: str, kind: type, noun: str) -> Any:
    if (value := body.get(name)) is not None and not isinstance(value, kind):
        raise Refusal(400, f"{name!r} must be {noun}.", "invalid_type", param=name)
    return value


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError
    return value


def _is_message(message: Any) -> bool:
    return (
        isinstance(message, dict)
        and isinstance(message.get("role"), str)
        and isinstance(message.get("content"), str | list | None)
    )


def _is_text(message: dict[str, Any]) -> bool:
    content = message.get("content")
    if message["role"] not in _ROLES or message.get("tool_calls") or content is None:
        return False
    return isinstance(content, str) or all(
        isinstance(part, dict) and part.get("type") == "text" for part in content
    )
