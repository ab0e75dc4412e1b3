"""Graphs from Dynamo that need gradients, which AOTAutograd splits into two passes."""
