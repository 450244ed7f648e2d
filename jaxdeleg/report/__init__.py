"""The files that describe a sweep, and the check of a saved policy on a new table."""

from jaxdeleg.report.evaluation import Evaluation, evaluate
from jaxdeleg.report.folder import write
from jaxdeleg.report.page import render
from jaxdeleg.report.simulation_plots import plot

__all__ = ["Evaluation", "evaluate", "plot", "render", "write"]
