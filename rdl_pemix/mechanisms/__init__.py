"""Masks from a graph, its features, a rate and a random generator. No torch."""
