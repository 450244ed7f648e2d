"""The files that describe a sweep: tables, a plot, and a page that opens offline."""

from jaxdeleg.report.folder import write
from jaxdeleg.report.page import render
from jaxdeleg.report.simulation_plots import plot

__all__ = ["plot", "render", "write"]
