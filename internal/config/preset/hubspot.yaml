# From HubSpot's published limits for a private app on the lowest plans. Its day starts
# at midnight in the account's zone; a sliding day is within that limit in any zone.
url: https://api.hubapi.com
limits: [100/10s, 250000/day]
auth:
  oauth2: {token_url: "https://api.hubapi.com/oauth/v1/token"}
replies:
  rules:
    - {status: [4xx, 5xx], json: {errorType: RATE_LIMIT, policyName: DAILY}, outcome: throttled, reason: the daily limit is used up}
    - {status: [4xx, 5xx], json: {errorType: RATE_LIMIT}, outcome: throttled, reason: a short-term limit is used up}
    - {status: 423, outcome: retry, min_wait: 2s, reason: the records are locked by other writes}
    - {status: 477, outcome: throttled, min_wait: 1m, reason: the account is moving between data centres}
    - {status: 207, json: {errors: "*", results: "*"}, outcome: fail, effect: unknown, reason: some of the records were refused}
    - {status: 207, json: {errors: "*"}, outcome: fail, reason: all of the records were refused}
  counters:
    - {remaining: X-HubSpot-RateLimit-Remaining, per: 10s}
    - {remaining: X-HubSpot-RateLimit-Daily-Remaining, per: day}
