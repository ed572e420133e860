"""The glossary's words as types, and the pure rules about them. No I/O."""
