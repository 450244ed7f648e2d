"""The fields of `EnvParams` that a user sets for a sweep: their checks, and their fingerprint."""

import hashlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxdeleg.checks import check_array, check_count, check_number
from jaxdeleg.env import Action, EnvParams, Items, Verdict, reset, step, utility_of
from jaxdeleg.errors import InputError
from jaxdeleg.messages import listed, quoted
from jaxdeleg.runner.fingerprints import describe
from jaxdeleg.tables import AnswerTable

OwnTerms = Mapping[str, Any]
"""Values by the name of a field of `EnvParams`, as a pytree. It is empty in a plain sweep."""

FIELDS = tuple(field.name for field in fields(EnvParams))
HOOKS = ("reward", "observation", "respond")
LIMITS = ("budget", "shared_budget", "max_steps")
TO_HONOUR = ("budget", "abstain_reward", "max_steps", *HOOKS)
"""What a learner could ignore. Prices it cannot, and the sweep itself meets a shared budget."""


@jax.tree_util.register_static
class FrozenHook:
    """A user's function, as it behaved when it was first called on arguments of each type.

    JAX knows a function by its identity, and would not notice that a variable which it reads has
    changed. So each sweep makes a new one of these, which is equal to no other. It keeps what it
    traced, so that curves computed after such a change still use the sweep's own function.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        self._traces: dict[Hashable, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        types = structure, *((jnp.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
        if types not in self._traces:
            self._traces[types] = self._trace(arguments)
        traced, result = self._traces[types]
        return result.unflatten(jaxpr_as_fun(traced)(*leaves))

    def _trace(self, arguments: tuple[Any, ...]) -> tuple[Any, Any]:
        # The lambda is new each time, so JAX has no trace of it from an earlier sweep.
        trace = jax.make_jaxpr(lambda *given: self.__wrapped__(*given), return_shape=True)
        closed, result = trace(*arguments)
        constants = [c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]
        # JAX hands out its first copy of a NumPy array for as long as anything holds that copy.
        return closed.replace(consts=constants), jax.tree.structure(result)


def checked_terms(params: Any, table: AnswerTable, **hooks: Any) -> dict[str, Any]:
    """Returns the fields that are set, with NumPy arrays for numbers and frozen hooks.

    Args:
        params: The argument of `sweep`: None, or values by the name of a field.
        table: Its agents are those of `expected_cost`.
        hooks: The fields that `sweep` also takes as arguments of their own.
    """
    if not isinstance(params, Mapping | None):
        raise InputError(f"params must be a dict, such as {{'budget': 30}}, not {quoted(params)}")
    given = {name: value for name, value in (params or {}).items() if value is not None}
    for name, hook in hooks.items():
        if hook is not None and given.setdefault(name, hook) is not hook:
            raise InputError(f"{name} is given twice, as an argument and in params")
    for name in params or ():
        if name not in FIELDS:
            raise InputError(f"params: EnvParams has no {quoted(name)}; it has {listed(FIELDS)}")
    if "contract" in given and "respond" not in given:
        raise InputError("params: a contract needs agents that respond to it; give respond too")
    return {name: _checked(name, given[name], table) for name in FIELDS if name in given}


def described_terms(terms: OwnTerms, items: Items) -> dict[str, Any]:
    """Returns the terms as JSON, after trying the hooks on one item.

    With hooks, `program` is a hash of what they compute, which covers the variables that they read
    and the code that they call.
    """
    record = describe({name: getattr(term, "__wrapped__", term) for name, term in terms.items()})
    if terms.keys() & HOOKS:
        program = jax.jit(_one_episode).lower(items, terms).as_text()
        record["program"] = hashlib.sha256(program.encode()).hexdigest()[:16]
    return record


def _one_episode(items: Items, terms: OwnTerms) -> Any:
    items = items[:1]
    params = EnvParams.of(items).replace(**terms)
    state = reset(items[0], params, jax.random.key(0))
    state = step(state, Action(state.view.legal), Verdict.none(), params)[0]
    observation = None if params.observation is None else params.observe(state.view)
    return state, utility_of(state, Verdict.none(), params), observation


def _checked(name: str, value: Any, table: AnswerTable) -> Any:
    floating = jax.dtypes.canonicalize_dtype(float)
    if name in HOOKS:
        if not callable(value):
            raise InputError(f"{name} must be a function, not {quoted(value)}")
        return FrozenHook(value)
    if name == "contract":
        return jax.tree.map(lambda leaf: _number_array("contract", leaf), value)
    if name == "max_steps":
        check_count(name, value)
        return np.int32(value)
    if name == "expected_cost":
        check_array(name, _number_array(name, value), 0, agents=len(table.agents))
    else:
        least = -np.inf if name == "abstain_reward" else 0
        check_number(name, value, least, strict=name == "cost_scale")
    return np.array(value, floating)


def _number_array(name: str, value: Any) -> np.ndarray:
    try:
        return np.array(jnp.asarray(value))
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers, not {quoted(value)}") from None
