"""Each source library's spelling, promotion rules and capture."""
