"""Tables of cached answers, and how they are read. Importing this package does not import JAX."""

from jaxdeleg.tables.description import describe
from jaxdeleg.tables.generator import synthetic
from jaxdeleg.tables.ingest.load import load
from jaxdeleg.tables.table import NO_ANSWER, AnswerTable

__all__ = ["NO_ANSWER", "AnswerTable", "describe", "load", "synthetic"]
