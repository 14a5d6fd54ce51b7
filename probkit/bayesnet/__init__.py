"""Discrete Bayesian networks with exact inference on floats, fractions or symbolic expressions."""

from probkit.bayesnet.graph.identification import CausalModel, NotIdentifiableError
from probkit.bayesnet.network import BayesNet
from probkit.bayesnet.node import Node

__all__ = ["BayesNet", "CausalModel", "Node", "NotIdentifiableError"]
