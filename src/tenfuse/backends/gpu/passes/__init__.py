"""The passes that only a GPU runs. `driver/pipeline.py` puts them in order."""
