"""`npuserve push`: from local files to a place in S3."""
