"""Flax (Linen) modules."""

from wgnn_jax.nn.conv import WGNN, BarycenterConv
from wgnn_jax.nn.ginn import GINN, ImputingClassifier
from wgnn_jax.nn.heads import MLP

__all__ = ["GINN", "MLP", "WGNN", "BarycenterConv", "ImputingClassifier"]
