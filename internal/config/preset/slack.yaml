# From Slack's published Web API tiers: 1, 20, 50 or 100 a minute, for each method
# and workspace. This is tier 2, over all methods; a refusal pauses only its method.
url: https://slack.com/api
limits: [20/minute]
auth:
  oauth2: {token_url: "https://slack.com/api/oauth.v2.access"}
replies:
  rules:
    - {status: 429, scope: endpoint, reason: this method's limit is used up}
    - status: 200
      json: {ok: false, error: [ratelimited, rate_limited, message_limit_exceeded]}
      outcome: throttled
      scope: endpoint
      reason: this method's limit is used up
    - status: 200
      json: {ok: false, error: [not_authed, invalid_auth, token_expired, token_revoked, account_inactive, two_factor_setup_required]}
      outcome: fail
      fault: credentials
      reason: the token was refused
    - status: 200
      json: {ok: false, error: [internal_error, fatal_error]}
      outcome: retry
      effect: unknown
      fault: outage
      reason: Slack failed, and some of the call may have worked
    - {status: 200, json: {ok: false, error: [service_unavailable, request_timeout]}, outcome: retry, fault: outage, reason: Slack did not take up the call}
    - status: 200
      json: {ok: false, error: [accesslimited, team_added_to_org, org_login_required, migration_in_progress]}
      outcome: retry
      fault: blocked
      reason: the workspace is closed to this caller
    - {status: 200, json: {ok: false}, outcome: fail, reason: the body says that the call failed}
