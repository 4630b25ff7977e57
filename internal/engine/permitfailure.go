package engine

import "time"

// A Failure is why a permit's call has no reply, as its holder tells it.
type Failure string

// The failures.
const (
	// Unreachable means that no connection could be made. The slot stays spent,
	// since the holder may have followed a redirect from the API to get there.
	Unreachable Failure = "unreachable"
	// Dropped means that the API's side closed the connection.
	Dropped Failure = "dropped"
	// GaveUp means that the holder stopped waiting for a call that may have been sent.
	GaveUp Failure = "gave_up"
	// NoReply means that the holder does not say why.
	NoReply Failure = "no_reply"
)

// blame turns GaveUp into NoReply if the API had its whole timeout to answer. The
// holder had the permit for elapsed.
func (f Failure) blame(elapsed, timeout time.Duration) Failure {
	// A holder's timer starts a little before it has the permit.
	if f == GaveUp && elapsed >= timeout-timeout/10 {
		return NoReply
	}
	return f
}
