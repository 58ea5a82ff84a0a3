"""Training, saving, predicting, evaluating and explaining."""
