"""Query plans, read and explained."""
