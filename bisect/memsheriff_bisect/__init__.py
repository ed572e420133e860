"""Deciding: which commit to run next, and what the runs so far prove. No I/O."""

from memsheriff_bisect.plain import decide
from memsheriff_bisect.question import Culprit, Decision, Observation, Outcome, Question, Search, Verdict

__all__ = ["Culprit", "Decision", "Observation", "Outcome", "Question", "Search", "Verdict", "decide"]
