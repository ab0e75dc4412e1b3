"""What a program holds while it is captured, and how that changes.

Real objects come in through `sources`, as proxies with guards. The undo log takes back what a
branch or a loop did to them, and phis merge them where paths meet. Nothing here runs the user's
code, except through the `Evaluator` protocol in `context`.
"""
