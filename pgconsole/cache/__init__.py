"""The cache, and its neighbours: locks, pub/sub and materialized views."""
