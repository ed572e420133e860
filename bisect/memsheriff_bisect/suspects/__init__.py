"""Ranks a range's commits by how likely each is to have caused a failure: a prior, never evidence."""

from memsheriff_bisect.suspects.ranking import rank
from memsheriff_bisect.suspects.values import Clues, Diff, FileDiff, Frame, Moved, Suspect

__all__ = ["Clues", "Diff", "FileDiff", "Frame", "Moved", "Suspect", "rank"]
