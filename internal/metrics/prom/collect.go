package prom

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/internal/admin"
	"github.com/sluice/sluice/internal/inbound"
)

// statusTimeout is within Prometheus's default of 10 seconds for a scrape.
const statusTimeout = 5 * time.Second

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	storeUp   = describe("sluice_store_up", "Whether the stores answered this scrape. If not, the other gauges are missing.")
	queued    = describe("sluice_queue_messages", "Messages in the queue.")
	dead      = describe("sluice_dlq_messages", "Messages in the DLQ.")
	quotaUsed = describe("sluice_quota_used_ratio", "Part of a limit that is spent, for the key that has spent most.", "api", "limit", "scope")
	inFlight  = describe("sluice_calls_in_flight", "Calls in flight.", "api")
	backlog   = describe("sluice_backlog_jobs", "Jobs that wait in line.", "api")
	scheduled = describe("sluice_scheduled_jobs", "Jobs that wait for their not_before or a distant attempt.", "api")
	remaining = describe("sluice_backlog_finish_seconds", "Time until the last job in line should start. Missing while a backlog is paused, or only partly counted.", "api")
	partial   = describe("sluice_gauges_partial", "1 if that gauge was read from only some of the API's keys or jobs, and so may be too low.", "api", "gauge")
	stopped   = describe("sluice_stopped_keys", "Keys whose calls are stopped by an operator, the API's pause or the breaker.", "api", "cause")

	decisions = describe("sluice_rule_decisions_total", "Inbound requests that a rule decided.", "rule", "decision")
	penalties = describe("sluice_rule_penalties_total", "Penalties that this process imposed.", "rule")
)

type statusCollector struct{ admin.Operator }

func (statusCollector) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{storeUp, queued, dead, quotaUsed, inFlight, backlog, scheduled, remaining, partial, stopped} {
		out <- d
	}
}

func (c statusCollector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
	defer cancel()
	status, err := c.Status(ctx, admin.Scope{})
	if err != nil {
		send(out, storeUp, prometheus.GaugeValue, 0)
		return
	}
	send(out, storeUp, prometheus.GaugeValue, 1)
	send(out, queued, prometheus.GaugeValue, float64(status.Queue))
	send(out, dead, prometheus.GaugeValue, float64(status.Dead))
	for _, api := range status.APIs {
		collectAPI(out, &api, status.At)
	}
}

func collectAPI(out chan<- prometheus.Metric, api *admin.APIStatus, now time.Time) {
	gauge := func(d *prometheus.Desc, value float64, labels ...string) {
		send(out, d, prometheus.GaugeValue, value, append([]string{api.Name}, labels...)...)
	}
	used := map[[2]string]float64{}
	note := func(scope string, g *admin.Gate) {
		for _, l := range g.Limits {
			labels := [2]string{l.Limit, scope}
			used[labels] = max(used[labels], float64(l.Used)/float64(l.Capacity))
		}
	}
	note("api", &api.Shared)
	stops := map[string]float64{"operator": 0, "pause": 0, "breaker": 0}
	for _, k := range api.Keys {
		note("key", &k.Gate)
		for cause, is := range map[string]bool{
			"operator": k.Paused,
			"pause":    !k.ThrottledUntil.IsZero() || !api.Shared.ThrottledUntil.IsZero(),
			"breaker":  k.Breaker != nil || api.Shared.Breaker != nil,
		} {
			if is {
				stops[cause]++
			}
		}
	}
	for labels, part := range used {
		gauge(quotaUsed, part, labels[:]...)
	}
	for cause, n := range stops {
		gauge(stopped, n, cause)
	}
	gauge(inFlight, float64(api.InFlight))
	gauge(backlog, float64(api.Backlog))
	gauge(scheduled, float64(api.Scheduled))
	for name, is := range map[string]bool{
		"sluice_backlog_jobs":     api.Partial,
		"sluice_calls_in_flight":  api.Partial && api.KeysOmitted > 0,
		"sluice_scheduled_jobs":   api.ScheduledPartial,
		"sluice_quota_used_ratio": api.KeysOmitted > 0,
		"sluice_stopped_keys":     api.KeysOmitted > 0,
	} {
		if is {
			gauge(partial, 1, name)
		} else {
			gauge(partial, 0, name)
		}
	}
	if (api.Backlog == 0 && !api.Partial) || !api.Finish.IsZero() {
		gauge(remaining, max(0, api.Finish.Sub(now).Seconds()))
	}
}

type rulesCollector func() map[string]inbound.Counts

func (rulesCollector) Describe(out chan<- *prometheus.Desc) {
	out <- decisions
	out <- penalties
}

func (counts rulesCollector) Collect(out chan<- prometheus.Metric) {
	for rule, c := range counts() {
		for decision, n := range map[string]uint64{
			"allowed": c.Allowed, "soft": c.Soft, "refused": c.Refused, "shadowed": c.Shadowed, "store_down": c.StoreDown,
		} {
			send(out, decisions, prometheus.CounterValue, float64(n), rule, decision)
		}
		send(out, penalties, prometheus.CounterValue, float64(c.Penalties), rule)
	}
}

func send(out chan<- prometheus.Metric, d *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "?") // or the library would panic
	}
	out <- prometheus.MustNewConstMetric(d, kind, value, labels...)
}
