"""What each report says, as a document that `text/` renders. Nothing is decided here."""
