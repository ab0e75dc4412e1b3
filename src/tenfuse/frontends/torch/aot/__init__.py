"""Captures a whole module, function or `ExportedProgram` for `build`, with frozen weights."""
