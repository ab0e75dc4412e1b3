"""From a function's source to code with hooks in it: finding the source, scopes, liveness.

This layer works on syntax trees and code objects. It knows nothing of arrays or of a capture.
"""
