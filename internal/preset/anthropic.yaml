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
    - {status: 400, json: {error.message: "*credit balance is too low*"}, fault: no_credit, reason: the account has no credit left}
    - {status: 529, reason: the service is overloaded}
  counters:
    - {remaining: Anthropic-RateLimit-Requests-Remaining, full: Anthropic-RateLimit-Requests-Reset, per: minute}
    - {remaining: Anthropic-RateLimit-Tokens-Remaining, full: Anthropic-RateLimit-Tokens-Reset, per: minute, counts: tokens}
    - {remaining: Anthropic-RateLimit-Input-Tokens-Remaining, full: Anthropic-RateLimit-Input-Tokens-Reset, per: minute, counts: input_tokens}
    - {remaining: Anthropic-RateLimit-Output-Tokens-Remaining, full: Anthropic-RateLimit-Output-Tokens-Reset, per: minute, counts: output_tokens}
