"""Connections, statements and the schema: what every primitive stands on."""
