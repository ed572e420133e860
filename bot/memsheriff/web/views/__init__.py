"""What each page shows, as typed values. The API sends the same values, so the two cannot differ."""
