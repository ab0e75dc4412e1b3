"""From a captured graph to an engine: each device's passes, and the disk cache around them."""
