"""Turns a policy into JSON and named arrays, and back, building only types from a fixed table."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from jaxdeleg import judges
from jaxdeleg.errors import InputError
from jaxdeleg.games.mechanisms.bidder_population import Population
from jaxdeleg.judges.confidence import ConfidenceScale
from jaxdeleg.learn import grade, teams
from jaxdeleg.learn.constrained import reload as limited
from jaxdeleg.learn.dqn import critic, distributional, revalued
from jaxdeleg.learn.neural_routers import NeuralPolicy
from jaxdeleg.learn.rl import networks as network
from jaxdeleg.policies import CascadePolicy, Panel, PlannerPolicy, Shortlisted, poll, projection
from jaxdeleg.policies.economy import EconomyPolicy
from jaxdeleg.policies.online import evoroute
from jaxdeleg.policies.online import free_agents as roster
from jaxdeleg.policies.online import selectors as online
from jaxdeleg.policies.routers import by_accuracy as routers
from jaxdeleg.policies.routers import cascade_routing, opera
from jaxdeleg.policies.stop_loops import sampling, triage
from jaxdeleg.tables.arrays import Schema

TYPES: dict[str, Any] = {
    each.__name__: each
    for each in (
        *(Schema, Shortlisted, projection.Projection),
        *(ConfidenceScale, judges.SoloJudge, judges.VoteJudge),
        *(judges.BordaJudge, judges.ConfusionJudge, judges.OddsJudge),
        *(judges.PeerJudge, judges.WeightedJudge),
        *(Panel, poll.Poll, PlannerPolicy, cascade_routing.CascadeRoutingPolicy),
        *(CascadePolicy, sampling.SampleVote, sampling.SwitchPolicy),
        *(triage.TriagePolicy, triage.WindowPolicy),
        *(routers.EdgePolicy, routers.NeighbourPolicy, routers.TeamPolicy, NeuralPolicy),
        *(opera.OperaPolicy, opera.OperaRules),
        *(online.DualAveragingPolicy, online.OrchPolicy, online.PacingPolicy),
        *(EconomyPolicy, Population),
        *(evoroute.EvoRoutePolicy, roster.RosterPolicy),
        *(critic.Critic, critic.QPolicy, network.Ensemble, network.QNetwork),
        *(distributional.DistributionalCritic, revalued.SubsetPolicy, grade.GatePolicy),
        *(teams.Team, limited.Escalation),
    )
} | {"teams.TeamPolicy": teams.TeamPolicy}
"""A new kind of policy can be saved once its dataclasses are listed here, each by its own name."""
_NAMES = {kind: name for name, kind in TYPES.items()}


def encode(value: Any, arrays: dict[str, np.ndarray], path: str) -> Any:
    """Returns a value as JSON, and puts its arrays into `arrays` under their paths."""

    def children(pairs: Any) -> dict[str, Any]:
        return {name: encode(each, arrays, f"{path}/{name}") for name, each in pairs}

    kind = type(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        arrays[path] = np.array(value, order="C")
        return {"array": path}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is tuple:
        return list(children(enumerate(value)).values())
    if kind is dict:
        return {"dict": children(value.items())}
    if kind in _NAMES:
        pairs = ((name, getattr(value, name)) for name in _field_names(kind))
        return {"type": _NAMES[kind], "fields": children(pairs)}
    raise InputError(f"this policy cannot be saved: the format has no type {kind.__name__}")


def decode(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Undoes `encode`.

    Raises:
        ValueError: If a type is unknown, or its fields are not those of this version.
    """

    def children(nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: decode(each, arrays) for name, each in nodes.items()}

    match node:
        case {"array": path}:
            return arrays[path]
        case {"dict": nodes}:
            return children(nodes)
        case {"type": name, "fields": nodes}:
            if name not in TYPES:
                raise ValueError(f"unknown type {name!r}")
            if set(nodes) != set(_field_names(TYPES[name])):
                raise ValueError(f"{name} has other fields in this version")
            return TYPES[name](**children(nodes))
        case list():
            return tuple(decode(each, arrays) for each in node)
    return node


def _field_names(kind: Any) -> list[str]:
    added_by_flax = ("parent", "name") if issubclass(kind, nn.Module) else ()
    return [each.name for each in fields(kind) if each.name not in added_by_flax]
