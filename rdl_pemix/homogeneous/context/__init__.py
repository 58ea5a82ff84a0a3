"""The imputer of `impute` on one graph, where a node's context is its neighbours and its past."""
