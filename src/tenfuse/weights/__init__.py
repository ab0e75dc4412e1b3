"""The graph passes that do at build time all that depends on weights alone."""
