"""ATen operations in terms of the graph's primitives. Importing the modules fills the table."""

from pipeline.compiler.rules import activations, arithmetic, indexing, linalg, reductions
from pipeline.compiler.rules.table import RULES, WITH_CONTEXT

__all__ = ["RULES", "WITH_CONTEXT", "activations", "arithmetic", "indexing", "linalg", "reductions"]
