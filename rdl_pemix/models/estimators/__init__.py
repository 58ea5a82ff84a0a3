"""The estimator protocol, and our estimators. Only the networks import torch."""
