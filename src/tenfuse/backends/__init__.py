"""Text and machine code for each kind of machine."""
