"""Random draws in native code. What these modules decline stays a host call."""
