package sim

import (
	"github.com/sluice/sluice/internal/testkit/mapping"
	"github.com/sluice/sluice/internal/testkit/sqsmodel"
)

// List prices in us-east-1, in dollars.
const (
	perWriteUnit   = 0.625 / 1e6
	perReadUnit    = 0.125 / 1e6
	perSQSRequest  = 0.40 / 1e6
	perFairRequest = 0.10 / 1e6 // on top of perSQSRequest
	perGBSecond    = 0.0000133334
	perInvocation  = 0.20 / 1e6
	perLogByte     = 0.50 / (1 << 30)

	// The functions' memory in GB, as in the template.
	smallMemory = 0.25
	pumpMemory  = 1.0
	// platformLog is about what Lambda itself logs for each invocation, in bytes.
	platformLog = 350
)

// A Bill is what counted requests, item sizes and seconds come to, in dollars.
// It takes no free tier into account.
type Bill struct{ DynamoDB, SQS, Lambda, Logs float64 }

// Bill returns the bill so far.
func (s *Stack) Bill() (b Bill) {
	used := s.Table.Usage().Total()
	consumer := s.consumer.Stats()
	b.DynamoDB = float64(used.WriteUnits)*perWriteUnit + used.ReadUnits*perReadUnit

	b.SQS = float64(consumer.IdlePolls) * perSQSRequest
	for _, q := range []*sqsmodel.Queue{s.Jobs, s.DLQ, s.Stranded} {
		stats := q.Stats()
		b.SQS += float64(stats.Billed)*perSQSRequest + float64(stats.BilledFair)*perFairRequest
	}

	addFunction := func(stats mapping.FunctionStats, memory float64) {
		b.Lambda += float64(stats.BilledMillis)/1000*memory*perGBSecond + float64(stats.Invocations)*perInvocation
		b.Logs += float64(stats.Invocations) * platformLog * perLogByte
	}
	addFunction(consumer.FunctionStats, smallMemory)
	addFunction(s.producer.Stats(), smallMemory)
	addFunction(s.pump.Stats(), pumpMemory)

	s.Log.mu.Lock()
	defer s.Log.mu.Unlock()
	b.Logs += float64(s.Log.bytes) * perLogByte
	return b
}

// Monthly is a month of days like the one between two bills.
func (b Bill) Monthly(dayBefore Bill) Bill {
	const days = 365.0 / 12
	return Bill{
		DynamoDB: (b.DynamoDB - dayBefore.DynamoDB) * days,
		SQS:      (b.SQS - dayBefore.SQS) * days,
		Lambda:   (b.Lambda - dayBefore.Lambda) * days,
		Logs:     (b.Logs - dayBefore.Logs) * days,
	}
}
