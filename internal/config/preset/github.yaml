# From GitHub's published REST limits for a user's token: the primary limit by
# the hour, and the secondary limits on points and on calls at once.
url: https://api.github.com
limits:
  - 5000/hour
  - {rate: 900/minute, counts: points}
concurrency: 100
estimate:
  points: {methods: {GET: 1, HEAD: 1, OPTIONS: 1}, default: 5}
headers: {Accept: application/vnd.github+json}
auth:
  oauth2: {token_url: "https://github.com/login/oauth/access_token"}
replies:
  rules:
    - status: [403, 429]
      json: {documentation_url: ["*secondary-rate-limits", "*abuse-rate-limits"]}
      <<: &secondary {outcome: throttled, scope: key, min_wait: 60s, reason: a secondary rate limit}
    - status: [403, 429]
      json: {message: ["*secondary rate limit*", "*abuse detection*", "*was submitted too quickly*"]}
      <<: *secondary
    - status: 422
      json: {"errors[].message": "*was submitted too quickly*"}
      <<: *secondary
    - status: 200
      json: {"errors[].message": ["*secondary rate limit*", "*was submitted too quickly*"]}
      unless: {json: {data.*: "*"}}
      <<: *secondary
    - status: [403, 429]
      header: {X-RateLimit-Remaining: 0}
      outcome: throttled
      reason: the primary rate limit is used up
    - status: 200
      json: {"errors[].type": [RATE_LIMITED, RATE_LIMIT]}
      outcome: throttled
      reason: the GraphQL rate limit is used up
    - {status: 403, json: {message: "*rate limit exceeded*"}, outcome: throttled, min_wait: 60s, reason: a rate limit is used up}
    - status: 403
      json: {message: ["*account was suspended*", "*installation has been suspended*", "*suspended your access*", "*login attempts exceeded*"]}
      outcome: retry
      fault: blocked
      reason: the account is suspended or locked out
    - status: 200
      json: {"errors[].message": "Something went wrong while executing your query*"}
      unless: {json: {data.*: "*"}}
      outcome: retry
      effect: unknown
      fault: outage
      reason: the GraphQL operation broke off
    - {status: 405, json: {message: "Base branch was modified*"}, outcome: retry, reason: another merge got there first}
  counters:
    # Searches have a small quota of their own, reported in the same headers.
    - when: {header: {X-RateLimit-Resource: "*search"}}
      remaining: X-RateLimit-Remaining
      reset: X-RateLimit-Reset
      per: minute
      scope: endpoint
    - {remaining: X-RateLimit-Remaining, reset: X-RateLimit-Reset, per: hour}
