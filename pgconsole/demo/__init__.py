"""A small shop with live traffic, on a private server."""
