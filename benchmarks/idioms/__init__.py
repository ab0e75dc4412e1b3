"""Everyday programs in which a call for each number, or one sort, is all the work."""
