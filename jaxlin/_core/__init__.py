"""The boundary: from what users hold, through a compiled program, to a result or an error."""
