version: "2"

run:
  build-tags: [services]
  timeout: 15m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    # Imports point down. Each rule bars one layer of docs/architecture.md to the
    # packages that are not in it or above it. So a package that no rule names is
    # part of the ground, and may import only the ground.
    depguard:
      rules:
        never-shipped:
          files: ["$all", "!$test", "!**/internal/{testkit,tools}/**"]
          deny:
            - pkg: github.com/sluice/sluice/internal/testkit
            - pkg: github.com/sluice/sluice/internal/tools
        public:
          files: ["**/internal/**", "!$test", "!**/internal/{testkit,tools}/**"]
          deny:
            - pkg: github.com/sluice/sluice/client
            - pkg: github.com/sluice/sluice/limiter
        cli:
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{testkit,tools,cli}/**"
          deny:
            - pkg: github.com/sluice/sluice/internal/cli
        stack:
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{testkit,tools,cli,stack}/**"
          deny:
            - pkg: github.com/sluice/sluice/internal/stack
        ways-in:
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{testkit,tools,cli,stack,httpapi,metrics}/**"
          deny:
            - pkg: github.com/sluice/sluice/internal/httpapi
            - pkg: github.com/sluice/sluice/internal/metrics
        admin:
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{testkit,tools,cli,stack,httpapi,metrics,admin}/**"
          deny:
            - pkg: github.com/sluice/sluice/internal/admin
        engine:
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{testkit,tools,cli,stack,httpapi,metrics,admin,engine}/**"
          deny:
            - pkg: github.com/sluice/sluice/internal/engine
        jobstore:
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{testkit,tools,cli,stack,httpapi,metrics,admin,engine,jobstore}/**"
          deny:
            - pkg: github.com/sluice/sluice/internal/jobstore
        schedule:
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{testkit,tools,cli,stack,httpapi,metrics,admin,engine,jobstore,schedule}/**"
          deny:
            - pkg: github.com/sluice/sluice/internal/schedule
        permit:
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{testkit,tools,cli,stack,httpapi,metrics,admin,engine,jobstore,schedule,permit}/**"
          deny:
            - pkg: github.com/sluice/sluice/internal/permit
        calls:
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{testkit,tools,cli,stack,httpapi,metrics,admin,engine,jobstore,schedule,permit,upstream,notify,inbound}/**"
          deny:
            - pkg: github.com/sluice/sluice/internal/upstream
            - pkg: github.com/sluice/sluice/internal/notify
            - pkg: github.com/sluice/sluice/internal/inbound
        config:
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{testkit,tools,cli,stack,httpapi,metrics,admin,engine,jobstore,schedule,permit,upstream,notify,inbound,config}/**"
          deny:
            - pkg: github.com/sluice/sluice/internal/config
        values:
          files:
            - "**/internal/**"
            - "!$test"
            - "!**/internal/{testkit,tools,cli,stack,httpapi,metrics,admin,engine,jobstore,schedule,permit,upstream,notify,inbound,config,job,gate,kv,queue,embedded,reply,secret}/**"
          deny:
            - pkg: github.com/sluice/sluice/internal/job
            - pkg: github.com/sluice/sluice/internal/gate
            - pkg: github.com/sluice/sluice/internal/kv
            - pkg: github.com/sluice/sluice/internal/queue
            - pkg: github.com/sluice/sluice/internal/embedded
            - pkg: github.com/sluice/sluice/internal/reply
            - pkg: github.com/sluice/sluice/internal/secret
        # A store knows only its interface.
        stores:
          files: ["**/internal/{embedded,kv,queue,gate/*gate}/**", "!$test"]
          deny:
            - pkg: github.com/sluice/sluice/internal/job
            - pkg: github.com/sluice/sluice/internal/reply
            - pkg: github.com/sluice/sluice/internal/secret
    misspell:
      ignore-rules: [cancelled]
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]
