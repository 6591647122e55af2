"""Attention and its gradients, as sweeps that store no scores."""
