"""Seeds by cost weights by policies: compiled runs, paired statistics and results."""

from jaxdeleg.sweeps.choice import Choice
from jaxdeleg.sweeps.contract_result import ContractResult
from jaxdeleg.sweeps.contracts import contract
from jaxdeleg.sweeps.export import paper_table
from jaxdeleg.sweeps.files import load_results
from jaxdeleg.sweeps.result import SweepResult
from jaxdeleg.sweeps.run import sweep
from jaxdeleg.sweeps.savings import Savings
from jaxdeleg.sweeps.simulation import simulate
from jaxdeleg.sweeps.simulation_result import SimulationResult
from jaxdeleg.sweeps.statistics import Interval, interval

__all__ = [
    "Choice",
    "ContractResult",
    "Interval",
    "Savings",
    "SimulationResult",
    "SweepResult",
    "contract",
    "interval",
    "load_results",
    "paper_table",
    "simulate",
    "sweep",
]
