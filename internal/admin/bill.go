package admin

import (
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// List prices in us-east-1, in dollars. SQS's includes fair queueing.
const (
	perWriteUnit  = 0.625 / 1e6
	perReadUnit   = 0.125 / 1e6
	perSQSRequest = 0.50 / 1e6
	perGBSecond   = 0.0000133334
	perInvocation = 0.20 / 1e6
	perLogKB      = 0.50 / (1 << 20)
)

const (
	// consumerGB is the template's default memory.
	consumerGB = 0.25
	// handling is a consumer's time for a job, beside the call itself.
	handling = 100 * time.Millisecond
)

var billNotes = []string{
	"The counts are for jobs and replies under 1 KB, sent in batches, with no retries. Lambda's time is for calls that do not overlap within an invocation.",
	"What a stack costs when idle (the pump, polling, metrics and alarms) is not included.",
}

// An Item is one line of a bill, in dollars.
type Item struct {
	Name   string  `json:"name"`
	PerJob float64 `json:"per_job"`
	Price  float64 `json:"price_usd"`
	Cost   float64 `json:"cost_usd"`
}

type usage struct {
	jobs          int
	latency, span time.Duration
	// leased says that there is a concurrency, and shared a limit on all keys.
	leased, shared bool
}

// bill has the counts that the simulator measures; a test holds it to them.
func bill(u usage) []Item {
	// A record is written when its job is accepted, claimed and finished, the gate
	// for the permit, and a line once for several jobs. A batch of 10 is sent,
	// received and deleted.
	writes := 3 + 1 + 0.3
	reads := 2.0
	requests := 0.3
	invocations := 0.2
	if u.leased {
		writes = writes + 1
		reads = reads + 1
	}
	if u.shared {
		writes++
	}
	// Jobs whose turn is beyond the horizon are parked, and come round again.
	horizon := engine.InLambda.Horizon
	if u.span > horizon {
		parked := 1 - float64(horizon)/float64(u.span)
		writes = writes + 2*parked
		reads = reads + 0.6*parked
		requests = requests + 0.4*parked
		invocations = invocations + 0.2*parked
	}
	items := []Item{
		{Name: "DynamoDB write units", PerJob: writes, Price: perWriteUnit},
		{Name: "DynamoDB read units", PerJob: reads, Price: perReadUnit},
		{Name: "SQS requests", PerJob: requests, Price: perSQSRequest},
		{Name: "Lambda invocations", PerJob: invocations, Price: perInvocation},
		{Name: "Lambda GB-seconds", PerJob: consumerGB * (u.latency + handling).Seconds(), Price: perGBSecond},
		{Name: "Log KB", PerJob: 0.3, Price: perLogKB},
	}
	for i := range items {
		items[i].Cost = items[i].PerJob * items[i].Price * float64(u.jobs)
	}
	return items
}
