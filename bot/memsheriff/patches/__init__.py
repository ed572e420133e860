"""From a log and a repository to patches, offline."""
