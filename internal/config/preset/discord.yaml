# From Discord's published global limit for a bot. Each route has a limit too,
# which only its replies state.
url: https://discord.com/api/v10
limits: [50/second]
headers: {User-Agent: "DiscordBot (https://github.com/sluice/sluice, 1)"}
auth:
  oauth2: {token_url: "https://discord.com/api/oauth2/token"}
replies:
  rules:
    - {status: 429, json: {message: "You are being blocked*"}, scope: api, min_wait: 10m, reason: this address is banned for too many bad requests}
    - {status: 403, json: {code: 40333}, outcome: retry, fault: blocked, scope: api, reason: the firewall refuses this address or User-Agent}
    - {status: 401, json: {code: 50027}, fault: job, reason: the webhook's token in the path is wrong}
    - {status: 202, json: {code: 110000}, outcome: throttled, scope: endpoint, reason: the search index is not ready}
    - {status: [4xx, 5xx], json: {code: [110001, 130000]}, outcome: retry, reason: the resource is not available just now}
    - {status: 429, header: {X-RateLimit-Global: true}, <<: &global {scope: key, reason: the bot's global limit is used up}}
    - {status: 429, header: {X-RateLimit-Scope: global}, <<: *global}
    - {status: 429, json: {global: true}, <<: *global}
    - {status: 429, header: {X-RateLimit-Scope: [user, shared]}, <<: &route {scope: endpoint, reason: this route's limit is used up}}
    - {status: 429, json: {global: false}, <<: *route}
  waits:
    - {json: retry_after, unit: seconds}
    - {header: X-RateLimit-Reset-After, unit: seconds, when: {status: 429}}
  counters:
    - when: {header: {X-RateLimit-Reset-After: "*"}}
      remaining: X-RateLimit-Remaining
      reset: {header: X-RateLimit-Reset-After, unit: seconds}
      scope: endpoint
    - {remaining: X-RateLimit-Remaining, reset: X-RateLimit-Reset, scope: endpoint}
