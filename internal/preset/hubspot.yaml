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
  counters:
    - {remaining: X-HubSpot-RateLimit-Remaining, per: 10s}
    - {remaining: X-HubSpot-RateLimit-Daily-Remaining, per: day}
