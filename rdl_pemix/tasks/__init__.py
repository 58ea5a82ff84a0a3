"""What is predicted: task types, metrics, definitions and labels."""
