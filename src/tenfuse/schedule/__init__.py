"""From a graph to loop nests: lowering, and the passes over the loop IR.

`driver/pipeline.py` puts them in order.
"""
