"""Documents, how they are rendered, and how outside text is kept inert in them. No I/O."""
