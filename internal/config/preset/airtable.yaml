# From Airtable's published limit for each base. Use the base's id as a job's key.
url: https://api.airtable.com/v0
limits: [5/second]
auth:
  oauth2: {token_url: "https://airtable.com/oauth2/v1/token"}
replies:
  rules:
    - {status: 429, json: {"errors[].error": PUBLIC_API_BILLING_LIMIT_EXCEEDED}, <<: &capped {outcome: fail, fault: no_credit, scope: key, reason: the workspace's monthly calls are used up}}
    - {status: 429, json: {error.type: PUBLIC_API_BILLING_LIMIT_EXCEEDED}, <<: *capped}
    - {status: 429, json: {error: PUBLIC_API_BILLING_LIMIT_EXCEEDED}, <<: *capped}
    - {status: 200, json: {details.message: partialSuccess}, outcome: fail, effect: unknown, reason: the records were saved without some attachments}
    - {status: 429, min_wait: 30s, reason: the base is locked for 30 seconds}
