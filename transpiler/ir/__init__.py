"""The typed, structured SSA that every stage works on."""
