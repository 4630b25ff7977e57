# From Atlassian's published limits for Jira Cloud apps: points by the hour for the whole
# app, and calls by the second for a site. A call without a cost counts the least, 1 point.
limits:
  - 100/second
  - {rate: 65000/hour, algorithm: fixed-window, counts: points, scope: api}
estimate: {points: 1}
headers: {Accept: application/json}
auth:
  oauth2: {token_url: "https://auth.atlassian.com/oauth/token", request_format: json}
replies:
  rules:
    # Jira then runs the call as nobody: a search succeeds, and finds nothing.
    - status: [200, 400, 401, 403, 404]
      header: {X-Seraph-LoginReason: ["*AUTHENTICATED_FAILED*", "*AUTHENTICATION_DENIED*"]}
      outcome: fail
      fault: credentials
      reason: the login failed
    - {status: 401, json: {message: "*scope does not match*"}, fault: job, reason: the token lacks a scope for this call}
    - {status: 201, json: {"errors[].failedElementNumber": "*"}, outcome: fail, effect: unknown, reason: only some of the issues were created}
    - {status: 409, outcome: retry, reason: a conflicting change}
    - {status: 429, header: {RateLimit-Reason: jira-quota-global-based}, scope: api, reason: the app's hourly quota is used up}
    - {status: 429, header: {RateLimit-Reason: jira-quota-tenant-based}, scope: key, reason: the site's hourly quota is used up}
    - {status: 429, header: {RateLimit-Reason: [jira-burst-based, "jira-per-issue-*"]}, scope: endpoint, reason: this endpoint's limit is used up}
