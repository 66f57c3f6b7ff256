"""One thin module per command: arguments in, a library call, output."""
