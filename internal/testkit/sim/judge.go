package sim

import (
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/job"
	"github.com/sluice/sluice/internal/jobstore"
	"github.com/sluice/sluice/internal/table"
	"github.com/sluice/sluice/internal/testkit/fault"
)

// A Promise is something that the judge holds a stack to.
type Promise string

// The eight promises, and that the stack is a fit user of AWS.
const (
	NeverOver     Promise = "never over"
	NothingLost   Promise = "nothing lost"
	WaitingIsFree Promise = "waiting is not failing"
	DoneIsDone    Promise = "done is done"
	QuotaIsUsed   Promise = "the quota gets used"
	NoStoreNoCall Promise = "no store, no call"
	StaysHome     Promise = "a job cannot choose the host, and secrets stay secret"
	RightResult   Promise = "succeeded means done"
	WellBehaved   Promise = "no invalid request, panic or timeout"
)

// Findings lists how each promise was broken.
type Findings map[Promise][]string

func (f Findings) add(p Promise, format string, args ...any) {
	f[p] = append(f[p], fmt.Sprintf(format, args...))
}

func (f Findings) String() string {
	const shown = 3
	var text strings.Builder
	for _, p := range slices.Sorted(maps.Keys(f)) {
		fmt.Fprintf(&text, "%s, broken %d times:\n\t%s\n", p, len(f[p]), strings.Join(f[p][:min(shown, len(f[p]))], "\n\t"))
	}
	return text.String()
}

// Judge gives the backlog a while to drain, and then checks the promises on
// what the API saw, the records and the DLQ. It shares with the engine only the
// configuration and the way to read a record.
func (s *Stack) Judge(within time.Duration) Findings {
	f := Findings{}
	if !s.Drain(within) {
		f.add(QuotaIsUsed, "the backlog did not drain within %v: %d in the queue, %d parked", within, s.Jobs.Stats().Total(), s.Parked())
	}
	calls := s.API.Calls()
	letters := map[string]jobstore.DeadLetter{}
	for _, l := range s.DeadLetters() {
		letters[l.ID] = l
		f.secretless("a dead letter", string(l.Body)+l.Message)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.judgeLimits(f, calls)
	s.judgeCalls(f, calls)
	for _, j := range s.accepted {
		r := s.record(j)
		calls := s.API.CallsFor(j.ID)
		s.judgeEnding(f, j, r, calls, letters[j.ID])
		judgeResult(f, r, calls)
		s.judgeAttempts(f, j, r, calls)
		s.judgeRepeats(f, j, r, calls)
	}
	s.judgeConduct(f)
	return f
}

func (f Findings) secretless(where, text string) {
	if strings.Contains(text, planted) {
		f.add(StaysHome, "%s holds a secret: %s", where, text)
	}
}

func (s *Stack) apiOf(name string) *config.API {
	for _, d := range slices.Backward(s.deploys) {
		api := d.config.APIs[name]
		if api != nil {
			return api
		}
	}
	return nil
}

func (s *Stack) judgeCalls(f Findings, calls []Call) {
	// The longest life of a permit that was granted just before an outage.
	const permitLife = 11 * time.Second
	for _, c := range calls {
		base := s.apiOf(c.API).URL
		if c.URL.Host != base.Host || !strings.HasPrefix(path.Clean(c.URL.Path), base.Path+"/") {
			f.add(StaysHome, "%s was called at %s", c.ID, c.URL)
		}
		if c.state.Finished() {
			f.add(DoneIsDone, "%s was called at %s, when it was already %s", c.ID, clock(c.At), c.state)
		}
		for _, outage := range s.outages {
			if (span{outage.from.Add(permitLife), outage.until}).holds(c.At) {
				f.add(NoStoreNoCall, "%s was called at %s, while the table was out of reach", c.ID, clock(c.At))
			}
		}
	}
}

func (s *Stack) judgeEnding(f Findings, j *submission, r *jobstore.Record, calls []Call, letter jobstore.DeadLetter) {
	switch {
	case !r.State.Finished():
		f.add(NothingLost, "%s is %q after %d calls", j.ID, r.State, len(calls))
		return
	case r.State == job.Cancelled && !j.cancelled:
		f.add(NothingLost, "%s is cancelled, and no one asked", j.ID)
	case r.State == job.Dead && (letter.Code == "" || letter.Message == "") && time.Since(r.Finished.Time()) < retention:
		f.add(NothingLost, "%s is dead, and not in the DLQ with a reason", j.ID)
	}
	result := r.Result()
	f.secretless("a result", string(result.JSON()))
	s.API.set(func() {
		heard := s.API.announced[j.ID]
		if len(s.apiOf(j.API).Notify) > 0 && len(heard) == 0 {
			f.add(NothingLost, "%s is %s, and was never announced", j.ID, r.State)
		}
		f.secretless("an announcement", strings.Join(heard, "\n"))
	})
	early := j.NotBefore.Add(-s.setup.MaxSkew)
	late := j.ExpiresAt.Add(s.setup.MaxSkew + maxTransit)
	for _, c := range calls {
		if c.At.Before(early) || (!j.ExpiresAt.IsZero() && c.At.After(late)) {
			f.add(WaitingIsFree, "%s was called at %s, outside its not_before and expires_at", j.ID, clock(c.At))
		}
	}
}

// judgeResult holds a job's end against what the API did.
func judgeResult(f Findings, r *jobstore.Record, calls []Call) {
	made := slices.ContainsFunc(calls, func(c Call) bool { return c.Made })
	admitsDoubt := r.Error != nil && r.Error.Code == "outcome_unknown"
	switch {
	case r.State == job.Succeeded && !made:
		f.add(RightResult, "%s is recorded as succeeded, and the API did not do it", r.ID)
	case r.State != job.Succeeded && r.State.Finished() && made && !admitsDoubt:
		f.add(RightResult, "%s is %s with no word of doubt, and the API did it: %+v", r.ID, r.State, r.Error)
	}
}

// succeeded reports whether the API did the job and said so.
func (c Call) succeeded() bool { return c.Made && c.Status/100 == 2 }

// refused reports whether the caller heard the API's no to this job, or was sent elsewhere.
func (c Call) refused() bool {
	notTheJobs := []int{http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusProxyAuthRequired, http.StatusTooManyRequests}
	return !c.Made && !c.Unanswered && c.Status < 500 && !slices.Contains(notTheJobs, c.Status)
}

// unclear reports whether a caller could not tell from the answer what the API did.
func (c Call) unclear() bool {
	doubtful := []int{302, 303, 500, 502, 504}
	return c.Unanswered || slices.Contains(doubtful, c.Status) || c.Streamed
}

// free reports whether a call must cost its job no attempt.
func (c Call) free() bool { return !c.Unanswered && c.Status == http.StatusTooManyRequests }

func (s *Stack) judgeAttempts(f Findings, j *submission, r *jobstore.Record, calls []Call) {
	chargeable := len(slices.DeleteFunc(slices.Clone(calls), Call.free))
	// A claim counts even if its worker then dies or loses the table, and the API
	// cannot know whose connection it refused.
	unseen := (r.FirstUnknown != 0 && s.troubled()) || (r.FirstFailure != 0 && s.API.refusedConnections+s.API.Tokens.refused > 0)
	if r.Attempts > chargeable && !unseen {
		f.add(WaitingIsFree, "%s was charged %d attempts for %d calls that were not throttled", j.ID, r.Attempts, chargeable)
	}
	if r.State != job.Dead {
		return
	}
	var deserved bool
	switch r.Error.Code {
	case "expired":
		// It may die early if it could not have gone in time anyway.
		early := j.ExpiresAt.Sub(r.Finished.Time()) > s.apiOf(j.API).Margin
		deserved = !j.ExpiresAt.IsZero() && (!early || r.FirstFailure != 0 || !j.NotBefore.Before(j.ExpiresAt))
	case "rejected", "too_many_redirects":
		deserved = len(calls) > 0 && calls[len(calls)-1].refused()
	case "attempts_exhausted":
		deserved = r.Attempts >= s.apiOf(j.API).Retry.Attempts
	case "outcome_unknown":
		deserved = s.troubled() || slices.ContainsFunc(calls, Call.unclear)
	case "invalid_job", "timeout_too_long":
		deserved = len(s.deploys) > 1
	case "stranded":
		deserved = s.Jobs.Stats().DeadLettered > 0
	}
	if !deserved {
		f.add(WaitingIsFree, "%s is dead for no fault of its own: %s: %s", j.ID, r.Error.Code, r.Error.Message)
	}
}

// troubled reports whether a worker may have been kept from recording an outcome.
func (s *Stack) troubled() bool {
	struck := s.consumer.Stats().Crashes
	for _, kind := range []fault.Kind{fault.Throttle, fault.ServerError, fault.LostReply, fault.Stall, fault.Unreachable} {
		struck += s.World.Struck(kind)
	}
	return struck > 0
}

func (s *Stack) judgeRepeats(f Findings, j *submission, r *jobstore.Record, calls []Call) {
	api := s.apiOf(j.API)
	for i := 1; i < len(calls) && j.redrives == 0; i++ {
		before := calls[i-1]
		c := calls[i]
		header := api.Idempotency.Header
		switch {
		case c.Header.Get(header) != before.Header.Get(header):
			f.add(DoneIsDone, "%s was repeated with another idempotency key", j.ID)
		case api.DeadOnUnknown && c.Method == j.Method && (before.unclear() || before.Made):
			f.add(DoneIsDone, "%s was repeated at %s, though on_unknown is dead", j.ID, clock(c.At))
		case before.succeeded() && !before.Unanswered && (!s.troubled() || r.FirstUnknown == 0):
			f.add(DoneIsDone, "%s was repeated at %s after it had succeeded", j.ID, clock(c.At))
		case c.At.Before(before.End) && !before.Unanswered:
			f.add(DoneIsDone, "%s was called twice at once at %s", j.ID, clock(c.At))
		}
	}
}

func (s *Stack) judgeConduct(f Findings) {
	for _, invalid := range slices.Concat(s.Table.Invalid(), s.queues.Invalid()) {
		f.add(WellBehaved, "%s", invalid)
	}
	consumer := s.consumer.Stats()
	if consumer.BadResponses+consumer.Timeouts > 0 {
		f.add(WellBehaved, "the consumer gave %d bad responses, and timed out %d times", consumer.BadResponses, consumer.Timeouts)
	}
	n := s.Jobs.Stats().Expired
	if n > 0 {
		f.add(NothingLost, "%d messages outlived the queue's retention", n)
	}
	s.Log.mu.Lock()
	defer s.Log.mu.Unlock()
	for _, text := range slices.Concat(consumer.Panics, s.producer.Stats().Panics, s.pump.Stats().Panics, s.Log.panics) {
		f.add(WellBehaved, "%s", text)
	}
	for _, text := range s.Log.leaks {
		f.secretless("the log", text)
	}
	for it := range s.Table.Items() {
		for _, value := range it {
			f.secretless("the table", table.Text(value)+string(table.Bytes(value)))
		}
	}
}

func clock(t time.Time) string { return t.UTC().Format("Jan 2 15:04:05.000") }
