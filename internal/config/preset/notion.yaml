# From Notion's published request limit, an average for each integration.
url: https://api.notion.com/v1
limits: [3/second]
headers: {Notion-Version: "2022-06-28"}
auth:
  oauth2: {token_url: "https://api.notion.com/v1/oauth/token", request_format: json}
replies:
  rules:
    - {status: 409, json: {code: conflict_error}, outcome: retry, reason: a conflicting change}
    - {status: 429, json: {additional_data.rate_limit_reason: public_api_request_blocked}, outcome: retry, fault: blocked, reason: the connection's access is restricted}
    # A 503 can follow a write that was saved.
    - {status: 503, json: {additional_data.committed_resource_id: "*"}, <<: &saved {outcome: ok, reason: the change was saved}}
    - {status: 503, json: {additional_data.retry_guidance: "*do not repeat the write*"}, <<: *saved}
    - {status: 503, effect: unknown}
