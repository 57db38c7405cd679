"""The ``ballast`` command: one thin module per subcommand."""
