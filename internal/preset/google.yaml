# Each Google API has its own quotas, by project and by user, shown in the Cloud console.
# 60/minute for a user (a job's key) is a cautious starting value, not a published limit.
# For a daily quota add {rate: N/day, algorithm: fixed-window, zone: America/Los_Angeles, scope: api}.
url: https://www.googleapis.com
limits: [60/minute]
auth:
  oauth2: {token_url: "https://oauth2.googleapis.com/token"}
replies:
  rules:
    - status: [403, 429]
      json: {"error.errors[].reason": dailyLimitExceeded}
      outcome: throttled
      scope: api
      reason: the project's daily quota is used up
    - status: [403, 429]
      json: {"error.errors[].reason": [userRateLimitExceeded, rateLimitExceeded]}
      outcome: throttled
      reason: a rate limit is used up
  waits:
    - {json: "error.details[].retryDelay"}
    - {json: "[].error.details[].retryDelay"} # a streaming method wraps its error in an array
