# 50/minute is from Anthropic's published limits for tier 1. Token limits differ by
# model: these are starting values, not checked against an account. Copy yours from its console.
url: https://api.anthropic.com/v1
timeout: 5m
limits:
  - {rate: 50/minute, algorithm: token-bucket}
  - rate: 30000/minute
    algorithm: token-bucket
    counts: input_tokens
    actual: [usage.input_tokens, usage.cache_creation_input_tokens]
  - {rate: 8000/minute, algorithm: token-bucket, counts: output_tokens, actual: usage.output_tokens}
estimate:
  input_tokens: {bytes_each: 4}
  output_tokens: {json: max_tokens}
headers: {Anthropic-Version: "2023-06-01"}
auth:
  api_key: {header: X-Api-Key}
replies:
  rules:
    - {status: 400, json: {error.message: "*credit balance is too low*"}, <<: &broke {outcome: fail, fault: no_credit, reason: the account has no credit left}}
    - {status: 429, json: {error.details.error_code: enforced_spend_limit_reached}, <<: &capped {outcome: fail, fault: no_credit, reason: a spending limit is reached}}
    - {status: [400, 429], json: {error.message: "You have reached your *API usage limits*"}, <<: *capped}
    - {status: 400, json: {error.details.error_code: organization_on_hold}, <<: &disabled {outcome: retry, fault: blocked, reason: the organization is disabled}}
    - {status: 400, json: {error.message: "This organization has been disabled*"}, <<: *disabled}
    - {status: 409, outcome: retry, reason: a conflicting change}
    - {status: 529, reason: the service is overloaded}
    # A stream's error event stands for the status of its type.
    - {status: 200, header: &stream {Content-Type: "text/event-stream*"}, json: {error.type: overloaded_error}, outcome: retry, effect: not_done, fault: outage, reason: the service is overloaded}
    - {status: 200, header: *stream, json: {error.type: rate_limit_error}, outcome: throttled}
    - {status: 200, header: *stream, json: {error.type: billing_error}, <<: *broke}
    - {status: 200, header: *stream, json: {error.type: authentication_error}, outcome: fail, fault: credentials}
    - {status: 200, header: *stream, json: {error.type: [invalid_request_error, permission_error, not_found_error, request_too_large]}, outcome: fail}
    - status: 200
      header: *stream
      json: {type: [message_start, message_delta, "content_block_*", ping]}
      outcome: retry
      effect: unknown
      fault: outage
      reason: the stream ends before message_stop
  counters:
    - {remaining: Anthropic-RateLimit-Requests-Remaining, full: Anthropic-RateLimit-Requests-Reset, per: minute}
    - {remaining: Anthropic-RateLimit-Tokens-Remaining, full: Anthropic-RateLimit-Tokens-Reset, per: minute, counts: tokens}
    - {remaining: Anthropic-RateLimit-Input-Tokens-Remaining, full: Anthropic-RateLimit-Input-Tokens-Reset, per: minute, counts: input_tokens}
    - {remaining: Anthropic-RateLimit-Output-Tokens-Remaining, full: Anthropic-RateLimit-Output-Tokens-Reset, per: minute, counts: output_tokens}
