"""Policies with a network, and the Q-learning loop that several of them share."""

from jaxdeleg.learn.distributional import Distributional
from jaxdeleg.learn.dqn import DQN
from jaxdeleg.learn.grade import Grade
from jaxdeleg.learn.limited import Reload
from jaxdeleg.learn.network import QNetwork
from jaxdeleg.learn.qlearning import History, Observation, Outcome, QLearning, Task, train
from jaxdeleg.learn.reload import ConstrainedLearner
from jaxdeleg.learn.revalued import Revalued
from jaxdeleg.learn.routers import AgentRouter, Rlae, TopK
from jaxdeleg.learn.teams import COMA, IPPO, MAPPO, VDN, MultiAdvisor

__all__ = [
    "COMA",
    "DQN",
    "IPPO",
    "MAPPO",
    "VDN",
    "AgentRouter",
    "ConstrainedLearner",
    "Distributional",
    "Grade",
    "History",
    "MultiAdvisor",
    "Observation",
    "Outcome",
    "QLearning",
    "QNetwork",
    "Reload",
    "Revalued",
    "Rlae",
    "Task",
    "TopK",
    "train",
]
