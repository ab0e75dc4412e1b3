"""Arrays with no data: views, aliasing and in-place writes, recorded as pure nodes."""
