"""The passes from loop IR to loop IR. `driver/pipeline.py` puts them in order."""
