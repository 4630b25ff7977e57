# From Xero's published API limits. The daily limit is the Starter tier's, where
# new apps begin; higher tiers have 5000/day. A job's key is the tenant's id.
url: https://api.xero.com/api.xro/2.0
limits:
  - 60/minute
  - 1000/day
  - {rate: 10000/minute, scope: api}
concurrency: 5
headers: {Accept: application/json}
key_header: Xero-Tenant-Id
# Listing connections needs no tenant. Nor does a custom connection, whose client
# credentials belong to one organisation.
require_key: {except: /connections/*, except_client_credentials: true}
idempotency: {header: Idempotency-Key, remembered: 6m}
auth:
  oauth2: {token_url: "https://identity.xero.com/connect/token"}
replies:
  rules:
    - {status: 429, header: {X-Rate-Limit-Problem: "app*"}, scope: api, reason: the app's limit is used up}
    - {status: 429, header: {X-Rate-Limit-Problem: "min*"}, scope: key, reason: the tenant's minute limit is used up}
    - {status: 429, header: {X-Rate-Limit-Problem: [day, daily]}, scope: key, reason: the tenant's daily limit is used up}
    - {status: 429, header: {X-Rate-Limit-Problem: "concurren*"}, scope: key, reason: too many calls at once}
    - {status: 403, json: {Detail: AuthenticationUnsuccessful}, fault: credentials, reason: the token does not cover this tenant}
    - {status: 401, header: {WWW-Authenticate: "*insuffic*scope*"}, fault: job, reason: the token lacks a scope for this call}
    - {status: 412, outcome: retry, fault: blocked, scope: api, reason: Xero refuses this connection's TLS}
    - {status: 501, outcome: fail, reason: Xero does not have this method}
    # With summarizeErrors=false a write gets 200, and each record says whether it was saved.
    - status: 200
      method: [POST, PUT]
      json: {"*[].StatusAttributeString": ERROR}
      unless: {json: {"*[].StatusAttributeString": [OK, WARNING]}}
      <<: &none {outcome: fail, reason: the records were refused}
    - {status: 200, method: [POST, PUT], json: {"*[].StatusAttributeString": ERROR}, <<: &some {outcome: fail, effect: unknown, reason: some of the records were refused}}
    - {status: 200, method: [POST, PUT], json: {"*[].HasErrors": true}, unless: {json: {"*[].HasErrors": false}}, <<: *none}
    - {status: 200, method: [POST, PUT], json: {"*[].HasErrors": true}, <<: *some}
    - {status: 200, method: [POST, PUT], json: {"*[].HasValidationErrors": true}, unless: {json: {"*[].HasValidationErrors": false}}, <<: *none}
    - {status: 200, method: [POST, PUT], json: {"*[].HasValidationErrors": true}, <<: *some}
  counters:
    - {remaining: X-MinLimit-Remaining, per: minute}
    - {remaining: X-DayLimit-Remaining, per: day}
    - {remaining: X-AppMinLimit-Remaining, per: minute, scope: api}
