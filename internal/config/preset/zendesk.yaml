# Zendesk's plans are reported to allow from 200 to 2500 a minute; this is the
# lowest, and is not confirmed. Some endpoints have lower limits, which their replies state.
limits: [200/minute]
headers: {Accept: application/json}
auth:
  oauth2: {request_format: json}
replies:
  rules:
    - {status: 409, unless: {json: {error: UpdateConflict}}, outcome: retry, reason: a conflicting change}
    - {status: 404, json: {error.title: "No help desk at *"}, outcome: retry, fault: blocked, reason: there is no such account}
    - {status: 429, json: {error: TooManyJobs}, scope: endpoint, reason: too many background jobs are running}
  counters:
    - {remaining: RateLimit-Remaining, reset: {header: RateLimit-Reset, unit: seconds}, per: minute}
    - remaining: {header: Zendesk-RateLimit-*, param: remaining}
      reset: {header: Zendesk-RateLimit-*, param: resets, unit: seconds}
      scope: endpoint
