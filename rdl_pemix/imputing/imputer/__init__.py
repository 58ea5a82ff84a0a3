"""Filling each column from its row's context, by a model chosen and scored on hidden cells."""
