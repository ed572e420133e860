"""Deciding: which commit to run next, and what the runs so far prove. No I/O."""
