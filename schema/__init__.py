"""The SQL that `pgconsole init` installs; shipped as `pgconsole.schema`."""
