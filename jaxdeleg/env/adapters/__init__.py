"""The environment for other libraries' learners. Each library is imported on first use.

All adapters take the options of `Simulator.of`, and by default serve only the training items.
"""

from typing import TYPE_CHECKING, Any

from jaxdeleg.env.adapters.simulator import Simulator
from jaxdeleg.tables import AnswerTable

if TYPE_CHECKING:
    from jaxdeleg.env.adapters.for_gymnasium import GymnasiumEnv, GymnasiumVectorEnv
    from jaxdeleg.env.adapters.for_gymnax import GymnaxEnv, RejaxEnv


def to_gymnasium(table: AnswerTable, cost_weight: float = 0.1, **options: Any) -> "GymnasiumEnv":
    """Wraps a table as a Gymnasium environment.

    Args:
        table: The cached answers.
        cost_weight: As in `EnvParams`.
        **options: Those of `Simulator.of`, such as `part`, which is "train" by default.

    Returns:
        A `gymnasium.Env` with discrete actions. Its `info` holds the action mask.
    """
    from jaxdeleg.env.adapters.for_gymnasium import GymnasiumEnv

    return GymnasiumEnv(Simulator.of(table, cost_weight, **options))


def to_gymnasium_vector(
    table: AnswerTable,
    cost_weight: float = 0.1,
    *,
    num_envs: int = 64,
    autoreset_mode: Any = "SameStep",
    **options: Any,
) -> "GymnasiumVectorEnv":
    """Wraps a table as a Gymnasium vector environment.

    Args:
        table: The cached answers.
        cost_weight: As in `EnvParams`.
        num_envs: The episodes that run side by side, in one compiled call.
        autoreset_mode: "SameStep" or "NextStep", or that member of `AutoresetMode`.
        **options: Those of `Simulator.of`, such as `part`, which is "train" by default.

    Returns:
        A `gymnasium.vector.VectorEnv`.
    """
    from jaxdeleg.env.adapters.for_gymnasium import GymnasiumVectorEnv

    return GymnasiumVectorEnv(Simulator.of(table, cost_weight, **options), num_envs, autoreset_mode)


def to_gymnax(
    table: AnswerTable, cost_weight: float = 0.1, **options: Any
) -> tuple["GymnaxEnv", Simulator]:
    """Wraps a table as a gymnax environment.

    Args:
        table: The cached answers.
        cost_weight: As in `EnvParams`.
        **options: Those of `Simulator.of`, such as `part`, which is "train" by default.

    Returns:
        The environment and its params, as `gymnax.make` does.
    """
    from jaxdeleg.env.adapters.for_gymnax import GymnaxEnv

    simulator = Simulator.of(table, cost_weight, **options)
    return GymnaxEnv(simulator), simulator


def to_rejax(table: AnswerTable, cost_weight: float = 0.1, **options: Any) -> "RejaxEnv":
    """Wraps a table as an environment for rejax.

    Args:
        table: The cached answers.
        cost_weight: As in `EnvParams`.
        **options: Those of `Simulator.of`, such as `part`, which is "train" by default.

    Returns:
        What to pass as `env` to the `create` of a rejax algorithm.
    """
    from jaxdeleg.env.adapters.for_gymnax import RejaxEnv

    return RejaxEnv(Simulator.of(table, cost_weight, **options))
