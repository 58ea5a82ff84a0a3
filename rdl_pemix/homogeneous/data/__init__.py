"""Graph data sets: generated, downloaded, or a user's own."""
