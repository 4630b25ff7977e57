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
	storeUp = describe("sluice_store_up",
		"Whether the stores answered this scrape. If not, the other gauges are missing.")
	queued = describe("sluice_queue_messages",
		"Messages in the queue.")
	dead = describe("sluice_dlq_messages",
		"Messages in the DLQ.")
	quotaUsed = describe("sluice_quota_used_ratio",
		"Part of a limit that is spent, for the key that has spent most.", "api", "limit", "scope")
	inFlight = describe("sluice_calls_in_flight",
		"Calls in flight.", "api")
	backlog = describe("sluice_backlog_jobs",
		"Jobs that wait in line.", "api")
	scheduled = describe("sluice_scheduled_jobs",
		"Jobs that wait for their not_before or a distant attempt.", "api")
	remaining = describe("sluice_backlog_finish_seconds",
		"Time until the last job in line should start. Missing while a backlog is paused, or only partly counted.", "api")
	partial = describe("sluice_gauges_partial",
		"1 if that gauge was read from only some of the API's keys or jobs, and so may be too low.", "api", "gauge")
	stopped = describe("sluice_stopped_keys",
		"Keys whose calls are stopped by an operator, the API's pause or the breaker.", "api", "cause")

	decisions = describe("sluice_rule_decisions_total",
		"Inbound requests that a rule decided.", "rule", "decision")
	penalties = describe("sluice_rule_penalties_total",
		"Penalties that this process imposed.", "rule")
)

// A statusCollector turns an operator's status into gauges.
type statusCollector struct{ admin.Operator }

func (statusCollector) Describe(out chan<- *prometheus.Desc) {
	all := []*prometheus.Desc{
		storeUp, queued, dead, quotaUsed, inFlight, backlog, scheduled, remaining, partial, stopped,
	}
	for _, desc := range all {
		out <- desc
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
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		send(out, desc, prometheus.GaugeValue, value, append([]string{api.Name}, labels...)...)
	}

	for labels, fraction := range fullestUse(api) {
		gauge(quotaUsed, fraction, labels.limit, labels.scope)
	}

	var byOperator, byPause, byBreaker float64
	for _, key := range api.Keys {
		byOperator += oneIf(key.Paused)
		byPause += oneIf(!key.ThrottledUntil.IsZero() || !api.Shared.ThrottledUntil.IsZero())
		byBreaker += oneIf(key.Breaker != nil || api.Shared.Breaker != nil)
	}
	gauge(stopped, byOperator, "operator")
	gauge(stopped, byPause, "pause")
	gauge(stopped, byBreaker, "breaker")

	gauge(inFlight, float64(api.InFlight))
	gauge(backlog, float64(api.Backlog))
	gauge(scheduled, float64(api.Scheduled))

	keysOmitted := api.KeysOmitted > 0
	gauge(partial, oneIf(api.Partial), "sluice_backlog_jobs")
	gauge(partial, oneIf(api.Partial && keysOmitted), "sluice_calls_in_flight")
	gauge(partial, oneIf(api.ScheduledPartial), "sluice_scheduled_jobs")
	gauge(partial, oneIf(keysOmitted), "sluice_quota_used_ratio")
	gauge(partial, oneIf(keysOmitted), "sluice_stopped_keys")

	noBacklog := api.Backlog == 0 && !api.Partial
	if noBacklog || !api.Finish.IsZero() {
		gauge(remaining, max(0, api.Finish.Sub(now).Seconds()))
	}
}

type limitLabels struct{ limit, scope string }

// fullestUse returns the fraction of each limit that is spent, by the key that has
// spent most of it.
func fullestUse(api *admin.APIStatus) map[limitLabels]float64 {
	fullest := map[limitLabels]float64{}
	add := func(scope string, uses []admin.LimitUse) {
		for _, use := range uses {
			labels := limitLabels{limit: use.Limit, scope: scope}
			fullest[labels] = max(fullest[labels], float64(use.Used)/float64(use.Capacity))
		}
	}
	add("api", api.Shared.Limits)
	for _, key := range api.Keys {
		add("key", key.Limits)
	}
	return fullest
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// A rulesCollector returns the counts of the inbound rules, by their names.
type rulesCollector func() map[string]inbound.Counts

func (rulesCollector) Describe(out chan<- *prometheus.Desc) {
	out <- decisions
	out <- penalties
}

func (c rulesCollector) Collect(out chan<- prometheus.Metric) {
	for rule, counts := range c() {
		byDecision := map[string]uint64{
			"allowed":    counts.Allowed,
			"soft":       counts.Soft,
			"refused":    counts.Refused,
			"shadowed":   counts.Shadowed,
			"store_down": counts.StoreDown,
		}
		for decision, n := range byDecision {
			send(out, decisions, prometheus.CounterValue, float64(n), rule, decision)
		}
		send(out, penalties, prometheus.CounterValue, float64(counts.Penalties), rule)
	}
}

func send(out chan<- prometheus.Metric, d *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "?") // or the library would panic
	}
	out <- prometheus.MustNewConstMetric(d, kind, value, labels...)
}
