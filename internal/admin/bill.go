package admin

import (
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// These are the list prices in us-east-1, in dollars. That of SQS includes fair queueing.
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
	// handlingTime is a consumer's time for a job, beside the call itself.
	handlingTime = 100 * time.Millisecond
)

var billCaveats = []string{
	"The counts are for jobs and replies under 1 KB, sent in batches, with no retries. " +
		"Lambda's time is for calls that do not overlap within an invocation.",
	"What a stack costs when idle (the pump, polling, metrics and alarms) is not included.",
}

// An Item is one line of a bill, in dollars.
type Item struct {
	Name   string  `json:"name"`
	PerJob float64 `json:"per_job"`
	Price  float64 `json:"price_usd"`
	Cost   float64 `json:"cost_usd"`
}

type billInput struct {
	jobs int
	// latency is the length of one call, and span the time until the last one starts.
	latency, span time.Duration
	// leased says that there is a concurrency limit, and shared that there is a
	// limit on all keys together.
	leased, shared bool
}

// bill prices a workload. Its counts of requests are those that the simulator
// measures, and a test checks that the two agree.
func bill(in billInput) []Item {
	// A job's record is written three times: when it is accepted, claimed and finished.
	// The gate is written once for the permit, and a line once for several jobs.
	// Messages are sent, received and deleted in batches of 10.
	writes := 3 + 1 + 0.3
	reads := 2.0
	requests := 0.3
	invocations := 0.2
	if in.leased {
		writes++
		reads++
	}
	if in.shared {
		writes++
	}
	// Jobs whose turn is beyond the horizon are parked, and come round again.
	horizon := engine.InLambda.Horizon
	if in.span > horizon {
		parked := 1 - float64(horizon)/float64(in.span)
		writes += 2 * parked
		reads += 0.6 * parked
		requests += 0.4 * parked
		invocations += 0.2 * parked
	}

	items := []Item{
		{Name: "DynamoDB write units", PerJob: writes, Price: perWriteUnit},
		{Name: "DynamoDB read units", PerJob: reads, Price: perReadUnit},
		{Name: "SQS requests", PerJob: requests, Price: perSQSRequest},
		{Name: "Lambda invocations", PerJob: invocations, Price: perInvocation},
		{Name: "Lambda GB-seconds", PerJob: consumerGB * (in.latency + handlingTime).Seconds(), Price: perGBSecond},
		{Name: "Log KB", PerJob: 0.3, Price: perLogKB},
	}
	for i := range items {
		items[i].Cost = items[i].PerJob * items[i].Price * float64(in.jobs)
	}
	return items
}
