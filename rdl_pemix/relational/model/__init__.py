"""A trained model: saving, loading and predicting."""
