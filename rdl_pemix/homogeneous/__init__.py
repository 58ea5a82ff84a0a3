"""The adapter for one graph: data sets, imputers, GCN models and forecasting windows."""
