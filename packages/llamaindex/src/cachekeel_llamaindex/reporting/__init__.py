"""Takes each report to the response and the traces of the call that made it."""
