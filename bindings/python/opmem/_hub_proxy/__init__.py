"""A program of its own, which needs only the standard library. See __main__.py."""
