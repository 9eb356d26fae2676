"""What `status`, `devices` and `plan` find out. A report's fields are their `-o json`."""
