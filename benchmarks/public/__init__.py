"""Functions and whole programs from public projects, read from checkouts and run as they are."""
