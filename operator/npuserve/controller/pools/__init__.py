"""What members and their pools need to know of each other, and the table that the pods follow."""
