"""Deciding: which commit to run next, and what the runs so far prove. No I/O."""

from memsheriff_bisect.ends import check_ends
from memsheriff_bisect.question import Culprit, Decision, Observation, Outcome, Question, Verdict
from memsheriff_bisect.verdict import decide

__all__ = ["Culprit", "Decision", "Observation", "Outcome", "Question", "Verdict", "check_ends", "decide"]
