"""Each source library's operators, promotion rules and capture."""
