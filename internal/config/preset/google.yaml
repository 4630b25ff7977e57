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
      json: {"error.errors[].reason": quotaExceeded, "error.errors[].domain": youtube.quota}
      outcome: throttled
      scope: api
      reason: the project's daily quota is used up
    - status: [403, 429]
      json: {"error.errors[].reason": sharingRateLimitExceeded}
      outcome: throttled
      scope: endpoint
      reason: the limit on sharing is used up
    - status: [403, 429]
      json:
        "error.errors[].reason":
          [userRateLimitExceeded, rateLimitExceeded, quotaExceeded, concurrentLimitExceeded, servingLimitExceeded,
           rateLimitExceededUnreg, userRateLimitExceededUnreg, variableTermLimitExceeded, variableTermExpiredDailyExceeded]
      <<: &limited {outcome: throttled, reason: a rate limit is used up}
    - {status: 403, json: {"error.details[].reason": RATE_LIMIT_EXCEEDED}, <<: *limited}
    - {status: 403, json: {error.status: RESOURCE_EXHAUSTED}, unless: {json: {"error.details[].reason": RESOURCE_QUOTA_EXCEEDED}}, <<: *limited}
    - {status: 429, json: {error.message: ["*spending cap*", "*prepayment credits are depleted*"]}, <<: &broke {outcome: fail, fault: no_credit, reason: the project cannot be billed}}
    - {status: 4xx, json: {"error.details[].reason": BILLING_DISABLED}, <<: *broke}
    - {status: 4xx, json: {"error.errors[].reason": billingNotEnabled}, <<: *broke}
    - {status: [400, 403], json: {"error.details[].reason": API_KEY_INVALID}, <<: &badkey {fault: credentials, reason: the API key was refused}}
    - {status: [400, 403], json: {"error.errors[].reason": [keyInvalid, keyExpired, dailyLimitExceededUnreg]}, <<: *badkey}
    - status: [400, 403]
      json: {"error.details[].reason": [SERVICE_DISABLED, CONSUMER_SUSPENDED, CONSUMER_INVALID, USER_PROJECT_DENIED, SECURITY_POLICY_VIOLATED, "API_KEY_*_BLOCKED"]}
      <<: &barred {outcome: retry, fault: blocked, scope: api, reason: the project may not use this API}
    - {status: 403, json: {"error.errors[].reason": [accessNotConfigured, ipRefererBlocked]}, <<: *barred}
    - {status: 400, json: {error.message: "User location is not supported*"}, <<: *barred}
    - {status: 403, json: {"error.errors[].reason": [domainPolicy, accountDisabled]}, outcome: retry, fault: blocked, reason: this user may not use the app}
    - {status: 409, json: {error.status: ABORTED}, outcome: retry, reason: a conflicting change}
    # A streaming method that fails midway ends in an error, as an event or as its array's last element.
    - {status: 200, header: {Content-Type: "text/event-stream*"}, json: {error.code: 429}, outcome: throttled}
    - {status: 200, method: POST, json: {"[].error.code": "*"}, outcome: retry, effect: unknown, fault: outage, reason: the stream ends in an error}
    - {status: 200, method: POST, json: {promptFeedback.blockReason: "*"}, outcome: fail, reason: the prompt was blocked}
    - {status: 200, method: POST, json: {insertErrors: "*"}, <<: &partly {outcome: fail, effect: unknown, reason: some of the records were refused}}
    - {status: 200, method: POST, json: {partialFailureError.code: "*"}, <<: *partly}
  waits:
    - {json: "error.details[].retryDelay"}
    - {json: "[].error.details[].retryDelay"} # a streaming method wraps its error in an array
