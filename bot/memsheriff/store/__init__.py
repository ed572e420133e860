"""The database. Only facts are rows; reports are derived from them."""
