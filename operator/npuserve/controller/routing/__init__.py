"""The router of each namespace: its objects, the table that it follows, and its reports."""
