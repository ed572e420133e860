"""git, through GitPython."""
