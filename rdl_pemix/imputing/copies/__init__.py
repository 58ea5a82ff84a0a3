"""Reading a user's tables, and writing them back filled, in their own format."""
