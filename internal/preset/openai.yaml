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
    - {status: 429, json: {error.code: insufficient_quota}, <<: &broke {outcome: fail, fault: no_credit, reason: the account has no credit left}}
    - {status: 429, json: {error.type: insufficient_quota}, <<: *broke}
    - status: 429
      json: {error.message: {number_after: Requested, exceeds: Limit}}
      <<: &oversized {outcome: fail, reason: the request is larger than the whole limit}
    - {status: 429, json: {error.message: "Request too large*"}, <<: *oversized}
  counters:
    - {remaining: X-RateLimit-Remaining-Requests, full: X-RateLimit-Reset-Requests, per: minute}
    - {remaining: X-RateLimit-Remaining-Tokens, full: X-RateLimit-Reset-Tokens, per: minute, counts: tokens}
