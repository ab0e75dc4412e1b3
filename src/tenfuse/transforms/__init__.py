"""Program transformations, from graph to graph."""
