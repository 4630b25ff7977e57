# OpenAI sets limits by tier and model. These are starting values of the size of
# its first paid tier, not checked against an account: copy yours from its limits page.
url: https://api.openai.com/v1
timeout: 5m
limits:
  - 500/minute
  - 10000/day
  - {rate: 30000/minute, algorithm: token-bucket, counts: tokens, actual: usage.total_tokens}
estimate:
  tokens:
    bytes_each: 4
    json: [max_completion_tokens, max_output_tokens, max_tokens]
    methods: {GET: 0, DELETE: 0}
    default: 1000
replies:
  rules:
    - status: [400, 429]
      json: {error.code: [insufficient_quota, credit_balance_exhausted, "billing_*", "*_spend_limit_exceeded", organization_usage_limit_exceeded]}
      <<: &broke {outcome: fail, fault: no_credit, reason: the account has no credit left}
    - {status: 429, json: {error.type: insufficient_quota}, <<: *broke}
    - {status: [403, 429], json: {error.code: [access_terminated, unsupported_country_region_territory]}, outcome: retry, fault: blocked, scope: api, reason: the account or its region is barred}
    - {status: 401, json: {error.message: "You have insufficient permissions*"}, fault: job, reason: the key lacks a scope for this call}
    - {status: 409, <<: &locked {outcome: retry, reason: another request holds a lock}}
    - {status: 400, json: {error.code: conversation_locked}, <<: *locked}
    - status: 429
      json: {error.message: {number_after: Requested, exceeds: Limit}}
      <<: &oversized {outcome: fail, reason: the request is larger than the whole limit}
    - {status: 429, json: {error.message: "Request too large*"}, <<: *oversized}
    # A response can fail inside a 200, whole or streamed. A GET only reports on a stored one.
    - {status: 200, header: &stream {Content-Type: "text/event-stream*"}, json: {error.code: &limited [rate_limit_exceeded, too_many_requests]}, outcome: throttled}
    - {status: 200, header: *stream, method: POST, json: {response.error.code: *limited}, outcome: throttled}
    - {status: 200, header: *stream, json: {type: error, code: *limited}, outcome: throttled}
    - {status: 200, header: *stream, json: {type: error, code: insufficient_quota}, <<: *broke}
    - {status: 200, method: POST, json: {error.code: insufficient_quota}, <<: *broke}
    - {status: 200, method: POST, json: {response.error.code: insufficient_quota}, <<: *broke}
    - {status: 200, method: POST, json: {error.type: invalid_request_error}, <<: &refused {outcome: fail, reason: the response failed}}
    - status: 200
      method: POST
      json: {object: response, error.code: &passing [server_error, rate_limit_exceeded, "*_timeout"]}
      <<: &broken {outcome: retry, effect: unknown, fault: outage, reason: the response broke off}
    - {status: 200, method: POST, json: {response.error.code: *passing}, <<: *broken}
    - {status: 200, method: POST, json: {type: response.failed, response.error.code: "*"}, <<: *refused}
    - {status: 200, method: POST, json: {object: response, status: failed}, <<: *refused}
    - {status: 200, header: *stream, json: {type: "response.*"}, unless: {json: {type: [response.completed, response.incomplete]}}, <<: *broken}
    - {status: 200, header: *stream, json: {"choices[].delta": "*"}, unless: {json: {"choices[].finish_reason": "*"}}, <<: *broken}
  counters:
    - {remaining: X-RateLimit-Remaining-Requests, full: X-RateLimit-Reset-Requests, per: minute}
    - {remaining: X-RateLimit-Remaining-Tokens, full: X-RateLimit-Reset-Tokens, per: minute, counts: tokens}
