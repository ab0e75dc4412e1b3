"""The passes from graph to graph. None changes the graph that it is given.

`driver/pipeline.py` puts them in order.
"""
