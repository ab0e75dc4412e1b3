"""The loop IR: statements and expressions over buffers, with its analyses and its verifier."""
