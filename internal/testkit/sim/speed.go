package sim

import (
	"slices"
	"time"
)

// Speed is the time that the best schedule needs for the calls that succeeded,
// over the time that they took. That schedule has one key and every job at hand
// from the start; it needs no margin, and knows each call's real cost.
func (s *Stack) Speed() float64 {
	calls := slices.DeleteFunc(s.API.Calls(), func(call Call) bool { return !call.succeeded() })
	quota := s.Config().APIs[calls[0].API].Quota(calls[0].Key)
	counters := make([]counter, len(quota.Limits))
	for i, limit := range quota.Limits {
		counters[i].limit = limit
	}

	start := s.accepted[0].at
	actualEnd := start
	bestEnd := start
	// at is when the best schedule makes its next call, and openUntil has the ends of
	// its open calls, in order.
	at := start
	var openUntil []time.Time
	for _, call := range calls {
		actualEnd = later(actualEnd, call.End)

		if quota.Concurrency > 0 && len(openUntil) == quota.Concurrency {
			at = later(at, openUntil[0])
			openUntil = openUntil[1:]
		}
		for i := range counters {
			at = counters[i].earliest(&call, at)
		}
		end := at.Add(call.End.Sub(call.At))
		bestEnd = later(bestEnd, end)

		// The real cost is known from the start, so any refund comes at once.
		call.At = at
		call.End = at
		for i := range counters {
			counters[i].spend(&call)
		}
		if quota.Concurrency > 0 {
			i, _ := slices.BinarySearchFunc(openUntil, end, time.Time.Compare)
			openUntil = slices.Insert(openUntil, i, end)
		}
	}
	return bestEnd.Sub(start).Seconds() / actualEnd.Sub(start).Seconds()
}
