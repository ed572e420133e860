"""One file for each way to fix a memory failure. `remedy/fix.py` puts them in order."""
