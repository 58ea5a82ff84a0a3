"""Broken feeds: finding them, doing the same damage elsewhere, and undoing it."""
