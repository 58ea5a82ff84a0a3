"""From a database to a trained RDL model and its predictions."""
