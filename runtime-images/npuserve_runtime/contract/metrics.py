"""The request metrics that our servers export and the operator reads.

Stored revisions hold these names and values, so none may change.
"""

# A counter. Prometheus clients take the name with or without `_total`.
REQUESTS = "npuserve_requests_total"
# A histogram. The operator reads its `_sum` and its `_count`.
REQUEST_DURATION = "npuserve_request_duration_seconds"
# A gauge of the requests that are accepted and not yet answered, queued ones included.
REQUESTS_IN_FLIGHT = "npuserve_requests_in_flight"
# A histogram, for language models. It stands in for the duration when a canary is judged.
TIME_TO_FIRST_TOKEN = "npuserve_time_to_first_token_seconds"

# The label of REQUESTS, and its values. Only a server error counts against a canary.
OUTCOME = "outcome"
SUCCESS = "success"
CLIENT_ERROR = "client_error"
SERVER_ERROR = "server_error"
OUTCOMES = (SUCCESS, CLIENT_ERROR, SERVER_ERROR)
