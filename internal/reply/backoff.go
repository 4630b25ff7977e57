package reply

import "time"

// MaxWait is the longest wait that a reply is believed about. It leaves room for a
// daily quota, and keeps one absurd header from stopping a key or a job for good.
const MaxWait = 25 * time.Hour

// firstGuess is the pause after the first throttle that states no wait.
const firstGuess = time.Second

// RequestedWait is the pause that the reply asks of all calls in its scope, whether
// it states one or the provider is known to impose one. It is zero if there is none.
func (v *Verdict) RequestedWait() time.Duration {
	return max(v.Wait, v.MinWait)
}

// HasShortWait reports whether the reply states a wait of less than a second, such
// as "Retry-After: 0". Once such a wait has proved wrong, it says no more than none.
func (v *Verdict) HasShortWait() bool {
	return v.HasWait && v.RequestedWait() < firstGuess
}

// A Backoff says how pauses grow while an API keeps throttling.
type Backoff struct {
	// Floor is the pause after the first throttle that states a short wait. It keeps
	// "Retry-After: 0" from becoming a busy loop.
	Floor time.Duration
	// Ceiling is where the doubling stops. A reply can still ask for more.
	Ceiling time.Duration
	// TriesPerWait is how many times a wait of a second or more may prove wrong before
	// the pause doubles. Zero means that such a wait is always believed.
	TriesPerWait int
}

// Pause returns how long calls should stop after v, given how many throttles like it
// came just before. That is the requested wait or, after a throttle, the back-off if
// that is longer. The caller caps the result, usually at [MaxWait].
func (b Backoff) Pause(v *Verdict, repeats int) time.Duration {
	wait := v.RequestedWait()
	switch {
	case v.Outcome != Throttled:
		return wait
	case !v.HasWait:
		return max(wait, b.double(firstGuess, repeats))
	case v.HasShortWait():
		return max(wait, b.double(b.Floor, repeats))
	case b.TriesPerWait > 0:
		return max(wait, b.double(firstGuess, repeats/b.TriesPerWait))
	}
	return wait
}

// double doubles a pause that many times, up to the ceiling.
func (b Backoff) double(pause time.Duration, times int) time.Duration {
	for range times {
		if pause >= b.Ceiling {
			break
		}
		pause *= 2
	}
	return min(pause, b.Ceiling)
}
