"""The command line. Modules here import the library inside their commands, so --help stays quick."""
